from django.db import models


class Entry(models.Model):
    operation_id = models.TextField()
    kind = models.TextField()
    label = models.TextField(unique=True, null=True)
    details = models.JSONField(default=dict)
    made = models.DateTimeField(auto_now_add=True)
    follows = models.ForeignKey("self", models.CASCADE, null=True)
