from secrets import token_hex

from django.db import models


def new_id() -> str:
    return f"lease-{token_hex(6)}"


class Lease(models.Model):
    """Its id is also that of its saga."""

    id = models.SlugField(primary_key=True, default=new_id)
    customer = models.CharField(max_length=100)
    plan = models.CharField(max_length=20)
    state = models.CharField(max_length=30, default="new")
    signed = models.DateTimeField(auto_now_add=True)


class Entry(models.Model):
    """A line of a lease's history. The customer reads the text, and the audit the rest."""

    lease = models.ForeignKey(Lease, models.PROTECT, related_name="entries")
    text = models.TextField()
    cents = models.PositiveIntegerField(null=True)
    operation_id = models.TextField()
    kind = models.CharField(max_length=20)

    class Meta:
        ordering = ("id",)
