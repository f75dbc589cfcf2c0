"""What sagalab runs: `--app leasing.sagas:app`."""

import os

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "leasing.settings"
django.setup()

from .billing import billing  # noqa: E402
from .leases import leases  # noqa: E402
from .workflows import Leasing, Months  # noqa: E402

app = [Leasing, Months, leases, billing]
