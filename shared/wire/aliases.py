"""Where a model's field is in a message's data, whose keys are the fields' aliases."""

from pydantic import AliasChoices, AliasPath, BaseModel

from ..values import Json


def wire_name(model: type[BaseModel], field: str) -> str:
    """The key under which the model reads this field: where it can, the one that it writes."""
    written, names = model.model_fields[field].serialization_alias, accepted_names(model, field)
    return written if written in names else names[0]


def accepted_names(model: type[BaseModel], field: str) -> list[str]:
    """Each key from which the model reads this field."""
    alias = model.model_fields[field].validation_alias or field
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    names = [str(one.path[0]) if isinstance(one, AliasPath) else one for one in choices]
    config = model.model_config
    takes_python_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*names, field] if takes_python_name else names


def with_field(model: type[BaseModel], data: Json, field: str, value: object) -> Json:
    """The data with this value for the field, unless it already gives one."""
    is_given = any(name in data for name in accepted_names(model, field))
    return data if is_given else {wire_name(model, field): value, **data}
