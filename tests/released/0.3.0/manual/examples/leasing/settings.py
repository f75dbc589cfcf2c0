"""Django's settings. Its database is that of the participant `leases`."""

import os
from secrets import token_hex

from psycopg.conninfo import conninfo_to_dict

from sagalab.shared import Settings

_sagalab = Settings.load()
if _sagalab.database_url:
    _options = conninfo_to_dict(_sagalab.database_url.get_secret_value())
    _database = {"ENGINE": "django.db.backends.postgresql", "NAME": _options.pop("dbname")}
else:
    _options = {"transaction_mode": "IMMEDIATE"}
    _database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(_sagalab.dir / "leases.db")}
DATABASES = {"default": {**_database, "OPTIONS": _options}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"

# `python -m leasing` sets these for the web server and the participants alike.
SITE = os.environ.get("LEASING_SITE", "http://127.0.0.1:8000")
WEBHOOK_SECRET = os.environ.get("LEASING_WEBHOOK_SECRET") or token_hex()

SECRET_KEY = token_hex()  # Nothing that is signed outlives a process.
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["leasing"]
MIDDLEWARE = [
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
]
ROOT_URLCONF = "leasing.views"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {"django": {"handlers": ["console"], "level": "ERROR"}},
}
