# ruff: noqa: F401
from annotation.models.audit import AuditEvent
from annotation.models.cases import Case, Consensus, IdentifierConfirmation, Offer, SuspectKey
from annotation.models.changes import PendingChange
from annotation.models.changesets import Changeset
from annotation.models.imports import Import
from annotation.models.jobs import Job, Worker
from annotation.models.participants import Invitation, Membership, PanelLink, Reader, Role
from annotation.models.questionnaires import Consent, ConsentText, Question, Response
from annotation.models.reads import Flag, Read
from annotation.models.sources import Source, SourceRule
from annotation.models.studies import Cohort, Study
from annotation.models.tags import Tag
from annotation.models.uploads import Upload, UploadLine
from annotation.models.users import ApiToken, User
