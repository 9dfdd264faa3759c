"""Settings, all from the environment. docs/reference/configuration.md lists the variables."""

import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

import environ
from django.conf import global_settings
from django.utils.csp import CSP

from pertinent import data_directory

env = environ.Env()

DATA_DIR = data_directory.get_data_directory()
DEMO = env.bool("PERTINENT_DEMO", default=False)
SITE_URL = env.str("PERTINENT_URL", default="").rstrip("/").lower()
if SITE_URL and not re.fullmatch(r"https?://[^/?#@\s]+", SITE_URL):
    sys.exit("PERTINENT_URL must be a URL with no path, such as https://pertinent.example.org")
HTTPS = SITE_URL.startswith("https://")
# `serve` does not terminate TLS, so an https site has at least one reverse proxy.
PROXIES = env.int("PERTINENT_PROXIES", default=1 if HTTPS else 0)
# 0 stands for two, or one on a single core.
WEB_PROCESS_COUNT = 1 if DEMO else max(env.int("PERTINENT_WEB_PROCESSES", default=0), 0)
REDIS_URL = env.str("REDIS_URL", default="")
LEASE_SECONDS = max(env.int("PERTINENT_LEASE_SECONDS", default=45), 3)
CELERY_BROKER_CONFIG = {
    "broker_url": REDIS_URL or None,
    "task_default_queue": "default",
    # Publishing never retries: the periodic sweep republishes lost messages.
    "task_publish_retry": False,
    "broker_transport_options": {
        "max_retries": 0,
        "socket_connect_timeout": 1,
        "socket_timeout": 5,
        # With emulation, a worker whose acknowledgement Redis missed would consume no further message.
        "ack_emulation": False,
    },
}
# Empty for a new site, until `auto_migrate.initialize_site_and_migrate` generates it.
SECRET_KEY = data_directory.read_secret_key(DATA_DIR)

# Templates and static files are inside this package in a wheel, and beside it in a checkout.
PACKAGE_DIR = Path(__file__).resolve().parent
ASSETS_DIR = PACKAGE_DIR if (PACKAGE_DIR / "templates").is_dir() else PACKAGE_DIR.parent

INSTALLED_APPS = [
    "annotation",
    "evaluation",
    "pertinent",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.contrib.humanize",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.gzip.GZipMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "pertinent.middleware.metrics.build_metrics_middleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "pertinent.middleware.rate_limit.RateLimitMiddleware",
    "pertinent.middleware.api_routing.ApiRoutingMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "pertinent.middleware.sanitize.SanitizeInputMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "pertinent.middleware.accounts.AuditMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "pertinent.middleware.accounts.IdleTimeoutMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "pertinent.middleware.accounts.RequireTotpMiddleware",
    "allauth.account.middleware.AccountMiddleware",
]

ROOT_URLCONF = "pertinent.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "annotation.views.home.get_site_context",
                "annotation.services.accounts.passwords.get_template_context",
                "pertinent.operations.views.get_backup_context",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS_DIR / "static"]
WHITENOISE_USE_FINDERS = True

# Staged import files, which web and worker processes share. No URL serves them.
MEDIA_ROOT = DATA_DIR / "uploads"
FILE_UPLOAD_PERMISSIONS, FILE_UPLOAD_DIRECTORY_PERMISSIONS = 0o600, 0o700
FILE_UPLOAD_HANDLERS = [
    "django.core.files.uploadhandler.MemoryFileUploadHandler",
    "pertinent.upload_handler.SyncingUploadHandler",
]


def _configure_storage(variable: str, location: str) -> dict[str, object]:
    """Return the `STORAGES` entry for `location`, the value of `variable`. No URL serves these storages."""
    if Path(location).is_absolute():
        # A figure's file is named by its content, so overwriting it is harmless.
        options = {"location": location, "allow_overwrite": True}
        return {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": options}
    if not (match := re.fullmatch(r"s3://([^/\s]+)/?(\S*)", location)):
        sys.exit(f"{variable} must be an absolute directory, or a URL such as s3://BUCKET/PREFIX")
    options = {"bucket_name": match[1], "location": match[2].strip("/"), "max_memory_size": 2**25}
    return {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}


_figure_location = env.str("PERTINENT_FIGURE_STORAGE", default="") or str(DATA_DIR.absolute() / "figures")
BACKUP_LOCATION = env.str("PERTINENT_BACKUP_STORAGE", default="") or str(DATA_DIR.absolute() / "backups")
STORAGES = global_settings.STORAGES | {
    "figures": _configure_storage("PERTINENT_FIGURE_STORAGE", _figure_location),
    "backups": _configure_storage("PERTINENT_BACKUP_STORAGE", BACKUP_LOCATION),
}
if not (_backup_count := env.str("PERTINENT_BACKUP_COUNT", default="").strip() or "14").isdecimal():
    sys.exit("PERTINENT_BACKUP_COUNT must be the number of daily backups to keep, or 0 to make none.")
BACKUP_COUNT = 0 if DEMO else int(_backup_count)

if env.str("DATABASE_URL", default=""):
    DATABASES = {"default": env.db("DATABASE_URL")}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / data_directory.SQLITE_FILENAME}}
if DATABASES["default"]["ENGINE"] == "django.db.backends.sqlite3":
    if sys.platform != "win32":  # The backend needs `flock`.
        DATABASES["default"]["ENGINE"] = "pertinent.sqlite_backend"
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 60,
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
    }
DATABASES["default"] |= {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}

# Sign-in rate limits are stored in the database, so that sign-in works while Redis is down.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

AUTH_USER_MODEL = "annotation.User"
AUTHENTICATION_BACKENDS = ["annotation.services.accounts.backends.Backend"]
SESSION_ENGINE = "annotation.services.accounts.backends"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "home"
ACCOUNT_ADAPTER = "annotation.views.accounts.adapter.InvitationOnlyAdapter"
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
# A whole cohort may sign in at once from a hospital's one network address. `key` is the email address.
ACCOUNT_RATE_LIMITS = {
    "login": "120/m/ip",
    "login_failed": "10/m/ip,5/5m/key",
    "reset_password": "20/m/ip,3/15m/key",
    "panel_signup": "30/m/ip",
}
# (request count, window in seconds). The `reading` limit lets a script read a whole study, label by label.
REQUEST_RATES = {
    "reading": (30_000, 300),
    "pages": (2000, 100),
    "anonymous": (2000, 100),
    "api": (2000, 40),
    "api_account": (600, 60),
    "api_expensive": (20, 60),
}
# The invitation preview submits one checkbox for each of up to 1,000 addresses, and its hidden fields.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 1100
IDLE_MINUTES = 0 if DEMO else env.int("PERTINENT_IDLE_MINUTES", default=60)

REQUIRE_TOTP = not DEMO and env.bool("PERTINENT_REQUIRE_TOTP", default=False)
MFA_ADAPTER = "annotation.services.accounts.mfa.EncryptingAdapter"
MFA_SUPPORTED_TYPES = ["totp", "recovery_codes"]
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_TOTP_ISSUER = "Pertinent"
MFA_TOTP_TOLERANCE = 1

OIDC_NAME = ""
SOCIALACCOUNT_ADAPTER = "annotation.views.accounts.single_sign_on.SingleSignOnAdapter"
# Sign in by GET, because browsers apply the CSP `form-action` directive to the redirect after a form submission.
SOCIALACCOUNT_LOGIN_ON_GET = True
if not DEMO and (issuer := env.str("PERTINENT_OIDC_URL", default="").rstrip("/")):
    if not re.match(r"https://|http://(127\.0\.0\.1|localhost)(:\d+)?(/|$)", issuer):
        sys.exit("PERTINENT_OIDC_URL must start with https://, unless the provider is on this machine.")
    if re.match(r"https://login\.microsoftonline\.\w+/(common|organizations|consumers)(/|$)", issuer.lower()):
        sys.exit("PERTINENT_OIDC_URL must name one tenant: https://login.microsoftonline.com/TENANT_ID/v2.0")
    if not env.str("PERTINENT_OIDC_CLIENT_ID", default=""):
        sys.exit("PERTINENT_OIDC_URL needs PERTINENT_OIDC_CLIENT_ID and PERTINENT_OIDC_CLIENT_SECRET.")
    OIDC_NAME = env.str("PERTINENT_OIDC_NAME", default="") or "your organisation"
    oidc_client = {
        "provider_id": "oidc",
        "name": OIDC_NAME,
        "client_id": env.str("PERTINENT_OIDC_CLIENT_ID"),
        "secret": env.str("PERTINENT_OIDC_CLIENT_SECRET", default=""),
        "settings": {"server_url": issuer, "oauth_pkce_enabled": True, "scope": ["openid", "email"]},
    }
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [oidc_client]}}

ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
if SITE_URL:
    ALLOWED_HOSTS.append(urlsplit(SITE_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [SITE_URL]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = HTTPS
SECURE_HSTS_SECONDS = 180 * 24 * 3600 if HTTPS else 0
# HSTS preload lists require a max-age of one year, so this header cannot get the domain listed.
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = HTTPS
# Browsers share cookies between ports, and the demo must not overwrite the session of a real site on the same host.
SESSION_COOKIE_NAME = "pertinent_demo_session" if DEMO else "pertinent_session"
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
    "object-src": [CSP.NONE],
}

REST_FRAMEWORK = {"DEFAULT_SCHEMA_CLASS": "pertinent.api.openapi.Schema"}
SPECTACULAR_SETTINGS = {
    "TITLE": "Pertinent",
    "VERSION": "1",
    "DESCRIPTION": "Create a [token](/accounts/tokens/) and send it as `Authorization: Bearer TOKEN`. Lists are "
    "paginated: read `results`, then follow `next` until it is null. An error response has its cause in `detail`.",
    "SCHEMA_PATH_PREFIX": r"/api/v1(/studies/\{study\}(?=/.))?",
    "COMPONENT_SPLIT_REQUEST": True,
    "SORT_OPERATIONS": False,
    "SORT_OPERATION_PARAMETERS": False,
    # Enums stay inline, because fields of the same name have different choices.
    "POSTPROCESSING_HOOKS": [],
    "ENUM_GENERATE_CHOICE_DESCRIPTION": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "showExtensions": True, "validatorUrl": None},
}

MAIL_ENABLED = bool(env.str("EMAIL_URL", default=""))
MAILERS = {}
SILENCED_SYSTEM_CHECKS = ["mail.W001"]  # A site needs no mail server.
if MAIL_ENABLED:
    DEFAULT_FROM_EMAIL = env.str("PERTINENT_MAIL_FROM", default="")
    if not re.match(r"smtp(s|\+tls|\+ssl)?://", env.str("EMAIL_URL")) or "@" not in DEFAULT_FROM_EMAIL:
        sys.exit("Mail needs an EMAIL_URL such as smtp+tls://USER:PASSWORD@HOST:587, and PERTINENT_MAIL_FROM")
    email_config = env.email_url("EMAIL_URL")
    smtp_options = {name: email_config.get(f"EMAIL_{name.upper()}") for name in ("host", "port", "use_tls", "use_ssl")}
    # django-environ maps smtps:// to STARTTLS, which is right only on a port that starts in plain text.
    is_smtps = env.str("EMAIL_URL").startswith("smtps://")
    if smtp_options["port"] == 465 or (is_smtps and smtp_options["port"] not in (25, 587, 2525, 2587)):
        smtp_options |= {"use_tls": False, "use_ssl": True}
    credentials = {"username": email_config["EMAIL_HOST_USER"], "password": email_config["EMAIL_HOST_PASSWORD"]}
    MAILERS["default"] = {"OPTIONS": smtp_options | credentials | {"timeout": 15}}

TIME_ZONE = "UTC"
USE_I18N = False

LOGGING_CONFIG = "pertinent.log_config.configure_logging"
LOGGING = {"django.request": "ERROR", "waitress.queue": "ERROR"}
METRICS_TOKEN = env.str("PERTINENT_METRICS_TOKEN", default="").strip()
if METRICS_TOKEN and len(METRICS_TOKEN) < 16:
    sys.exit("PERTINENT_METRICS_TOKEN needs at least 16 characters. Generate one with `openssl rand -hex 32`.")
