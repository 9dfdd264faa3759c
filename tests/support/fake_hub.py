"""A fake of the Hugging Face Hub endpoints that publishing and importing use, on loopback.

Requests and responses have the shapes that huggingface_hub sends and reads. Large files use Git LFS, not Xet.
"""

import base64
import hashlib
import json
import re
import sys
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

WRITE_TOKEN, READ_TOKEN, OTHER_TOKEN = "hf_madeUpForWriting", "hf_madeUpForReading", "hf_madeUpForAnother"
_OWNER_BY_TOKEN = {WRITE_TOKEN: "lab", READ_TOKEN: "lab", OTHER_TOKEN: "other"}
_REPO_PATTERN = r"(?P<repo>[^/]+/[^/]+)"
_ROUTES = {
    "create": "POST /api/repos/create",
    "validate": "POST /api/validate-yaml",
    "info": f"GET /api/datasets/{_REPO_PATTERN}(?:/revision/(?P<revision>[^/]+))?",
    "tree": f"GET /api/datasets/{_REPO_PATTERN}/tree/(?P<revision>[^/]+)",
    "paths": f"POST /api/datasets/{_REPO_PATTERN}/paths-info/(?P<revision>[^/]+)",
    "commits": f"GET /api/datasets/{_REPO_PATTERN}/commits/(?P<revision>[^/]+)",
    "refs": f"GET /api/datasets/{_REPO_PATTERN}/refs",
    "preupload": f"POST /api/datasets/{_REPO_PATTERN}/preupload/main",
    "batch": rf"POST /datasets/{_REPO_PATTERN}\.git/info/lfs/objects/batch",
    "put": "PUT /storage/(?P<oid>.+)",
    "commit": f"POST /api/datasets/{_REPO_PATTERN}/commit/main",
    "tag": f"POST /api/datasets/{_REPO_PATTERN}/tag/(?P<revision>[^/]+)",
    "resolve": f"(?:GET|HEAD) /datasets/{_REPO_PATTERN}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
}
_WRITE_ROUTES = ("preupload", "batch", "commit", "tag")
_PAGE_SIZE = 5


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def compute_blob_id(content):
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def is_lfs_path(path):
    return path.endswith(".parquet")


class HubResponse(Exception):  # noqa: N818 (It is also returned, for a successful request.)
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


def build_hub_error(status, message, code=None, headers=None):
    error_headers = {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})
    return HubResponse(status, {"error": message}, error_headers | (headers or {}))


@dataclass
class Commit:
    id: str
    title: str
    message: str
    files: dict


@dataclass
class Repo:
    private: bool
    gated: bool = False
    commits: list = field(default_factory=list)
    tags: dict = field(default_factory=dict)

    @property
    def files(self):
        return self.commits[-1].files

    def commit_changes(self, changes, title="Edit", message=""):
        """Commit `changes`, a dictionary of content by path in which None deletes a file, and return the commit ID."""
        files = (self.files if self.commits else {}) | changes
        name = compute_blob_id(repr((len(self.commits), title, files)).encode())
        remaining_files = {path: content for path, content in files.items() if content is not None}
        self.commits.append(Commit(name, title, message, remaining_files))
        return name

    def get_commit(self, revision):
        name = self.commits[-1].id if revision in (None, "main") else self.tags.get(revision, revision)
        for commit in self.commits:
            if commit.id == name:
                return commit
        raise build_hub_error(404, f"Invalid rev id: {revision}", "RevisionNotFound")


class FakeHub(ThreadingHTTPServer):
    """`before` and `after` map a route to a queue of events: a `HubResponse` to raise, or a function to call."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.storage, self.before, self.after = {}, {}, {}, {}
        self.requests, self.tokens = [], set()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore connection errors from a client that has timed out."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def add_repository(self, name, files=None, *, private=True):
        repo = self.repos[name] = Repo(private)
        repo.commit_changes({".gitattributes": b"*.parquet filter=lfs\n"} | (files or {}), "initial commit")
        return repo

    def simulate_timeout(self):
        self.closing.wait(4)
        raise build_hub_error(504, "Gateway time-out")


class _HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.tokens.add(self.token)
        try:
            response = self.route_request()
        except HubResponse as error:
            response = error
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in ({"Content-Length": len(body)} | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request  # noqa: N815

    def route_request(self):
        for name, pattern in _ROUTES.items():
            if match := re.fullmatch(pattern, f"{self.command} {urlsplit(self.path).path}"):
                self.server.requests.append((self.command, name))
                self.trigger_next_event(self.server.before.get(name))
                if self.token and self.token not in _OWNER_BY_TOKEN:
                    raise build_hub_error(401, "Invalid credentials in Authorization header")
                parts = {key: value and unquote(value) for key, value in match.groupdict().items()}
                if "repo" in parts:
                    self.name = parts["repo"]
                    parts["repo"] = self.get_permitted_repo(is_write=name in _WRITE_ROUTES)
                response = getattr(self, f"handle_{name}")(**parts)
                self.trigger_next_event(self.server.after.get(name))
                return response if isinstance(response, HubResponse) else HubResponse(200, response)
        raise build_hub_error(404, "Sorry, we can't find the page you are looking for.")

    def trigger_next_event(self, events):
        event = events.pop(0) if events else None
        if isinstance(event, HubResponse):
            raise event
        if event:
            event()

    def require_write_access(self, owner):
        if _OWNER_BY_TOKEN.get(self.token) != owner or self.token == READ_TOKEN:
            raise build_hub_error(403 if self.token else 401, f"You don't have the rights to write under {owner}")

    def get_permitted_repo(self, is_write):
        repo, owner = self.server.repos.get(self.name), self.name.partition("/")[0]
        if repo is None or repo.private and _OWNER_BY_TOKEN.get(self.token) != owner:
            raise build_hub_error(404 if self.token else 401, "Repository not found", "RepoNotFound")
        if is_write:
            self.require_write_access(owner)
        return repo

    def paginate_rows(self, rows):
        start = int(parse_qs(urlsplit(self.path).query).get("cursor", [0])[0])
        link = f'<{self.server.url}{urlsplit(self.path).path}?cursor={start + _PAGE_SIZE}>; rel="next"'
        return HubResponse(200, rows[start : start + _PAGE_SIZE], {"Link": link} if rows[start + _PAGE_SIZE :] else {})

    def handle_create(self):
        requested = json.loads(self.body)
        assert requested["type"] == "dataset"
        self.require_write_access(requested["organization"])
        name = f"{requested['organization']}/{requested['name']}"
        url = f"{self.server.url}/datasets/{name}"
        if name in self.server.repos:
            return HubResponse(409, {"error": "You already created this dataset repo", "url": url})
        self.server.add_repository(name, private=requested.get("visibility") == "private")
        return {"url": url}

    def handle_validate(self):
        return {"errors": [], "warnings": []}

    def handle_info(self, repo, revision):
        return {"id": self.name, "private": repo.private, "sha": repo.get_commit(revision).id}

    def handle_tree(self, repo, revision):
        return self.paginate_rows(self.list_entries(repo, revision))

    def handle_paths(self, repo, revision):
        requested = parse_qs(self.body.decode())["paths"]
        return [row for row in self.list_entries(repo, revision) if row["path"] in requested]

    def list_entries(self, repo, revision):
        files = repo.get_commit(revision).files
        directories = sorted({path.rpartition("/")[0] for path in files} - {""})
        rows = [{"type": "directory", "path": path, "oid": compute_blob_id(b""), "size": 0} for path in directories]
        for path, content in sorted(files.items()):
            rows.append({"type": "file", "path": path, "size": len(content), "oid": compute_blob_id(content)})
            if is_lfs_path(path):
                rows[-1]["lfs"] = {"oid": compute_sha256(content), "size": len(content), "pointerSize": 130}
        return rows

    def handle_commits(self, repo, revision):
        history = repo.commits[repo.commits.index(repo.get_commit(revision)) :: -1]
        common_fields = {"authors": [{"user": "lab"}], "date": "2026-01-01T00:00:00.000Z"}
        return self.paginate_rows(
            [{"id": commit.id, "title": commit.title, "message": commit.message} | common_fields for commit in history]
        )

    def handle_refs(self, repo):
        tags = [{"name": tag, "ref": f"refs/tags/{tag}", "targetCommit": sha} for tag, sha in repo.tags.items()]
        main = {"name": "main", "ref": "refs/heads/main", "targetCommit": repo.get_commit("main").id}
        return {"branches": [main], "converts": [], "tags": tags}

    def handle_preupload(self, repo):
        requested = json.loads(self.body)
        ignored = (requested.get("gitIgnore") or repo.files.get(".gitignore", b"").decode()).split()
        rows = []
        for path in (file["path"] for file in requested["files"]):
            ignore = any(fnmatch(path, pattern) for pattern in ignored)
            mode, oid = ("lfs", compute_sha256) if is_lfs_path(path) else ("regular", compute_blob_id)
            rows.append({"path": path, "uploadMode": mode, "shouldIgnore": ignore})
            if path in repo.files:
                rows[-1]["oid"] = oid(repo.files[path])
        return {"files": rows}

    def handle_batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for lfs_object in objects:
            if lfs_object["oid"] not in self.server.storage:
                lfs_object["actions"] = {"upload": {"href": f"{self.server.url}/storage/{lfs_object['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def handle_put(self, oid):
        if compute_sha256(self.body) != oid:
            raise build_hub_error(400, "The checksum does not match")
        self.server.storage[oid] = self.body
        return b""

    def handle_commit(self, repo):
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", repo.get_commit("main").id) != repo.get_commit("main").id:
            raise build_hub_error(412, "A commit has happened since. Please refresh and try again.")
        changes = {}
        for kind, value in ((line["key"], line["value"]) for line in lines):
            if kind == "file":
                changes[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                changes[value["path"]] = self.server.storage[value["oid"]]
            elif kind == "deletedFile" and value["path"] in repo.files:
                changes[value["path"]] = None
            else:
                raise build_hub_error(404, "A file with this name doesn't exist", "EntryNotFound")
        name = repo.commit_changes(changes, header["value"]["summary"], header["value"]["description"])
        return {"commitOid": name, "commitUrl": f"{self.server.url}/datasets/{self.name}/commit/{name}"}

    def handle_tag(self, repo, revision):
        name = json.loads(self.body)["tag"]
        if name in repo.tags:
            raise build_hub_error(409, "Tag reference exists already")
        repo.tags[name] = repo.get_commit(revision).id
        return {}

    def handle_resolve(self, repo, revision, path):
        if repo.gated:
            raise build_hub_error(403 if self.token else 401, "Access to this dataset is restricted", "GatedRepo")
        commit = repo.get_commit(revision)
        if path not in commit.files:
            raise build_hub_error(404, "Entry not found", "EntryNotFound")
        content = commit.files[path]
        return HubResponse(200, content, {"X-Repo-Commit": commit.id, "ETag": f'"{compute_blob_id(content)}"'})
