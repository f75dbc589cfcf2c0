import django.db.models.deletion
from django.db import migrations, models

import leasing.models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Lease",
            fields=[
                (
                    "id",
                    models.SlugField(
                        default=leasing.models.new_id, primary_key=True, serialize=False
                    ),
                ),
                ("customer", models.CharField(max_length=100)),
                ("plan", models.CharField(max_length=20)),
                ("state", models.CharField(default="new", max_length=30)),
                ("signed", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Entry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField()),
                ("cents", models.PositiveIntegerField(null=True)),
                ("operation_id", models.TextField()),
                ("kind", models.CharField(max_length=20)),
                (
                    "lease",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="entries",
                        to="leasing.lease",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
            },
        ),
    ]
