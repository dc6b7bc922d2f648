"""A `DatasetSchema` as JSON values, for what Minari's spaces cannot express."""

from typing import Any

from bisim_gym._utils.json_values import encode_json_value
from bisim_gym.data.augmentation import StateAugmentation
from bisim_gym.data.encoders import SpaceEncoder
from bisim_gym.data.layout import ColumnLayout, TableLayout
from bisim_gym.data.schema import DatasetSchema
from bisim_gym.data.setting import Setting


def serialize_schema(setting: Setting) -> dict[str, Any] | None:
    """Return the schema's fields; None if the spaces of the logged states and actions imply it."""
    schema = setting.schema
    is_implied = (
        schema == DatasetSchema(schema.ground_states, schema.actions)
        and all(each.is_closed and not each.names for each in (schema.states, schema.actions))
        and not (setting.abstraction or setting.finite_horizon)
    )
    return None if is_implied else encode_json_value(schema)


def deserialize_schema(fields: dict[str, Any]) -> DatasetSchema:
    """Invert `serialize_schema`."""
    fields = _convert_lists(fields)
    for name in ("ground_states", "actions", "blocks"):
        fields[name] = fields[name] and SpaceEncoder(**fields[name])
    fields["layout"] = TableLayout(**{k: ColumnLayout(**v) for k, v in fields["layout"].items()})
    if augmentation := fields["augmentation"]:
        observations = SpaceEncoder(**augmentation["observations"])
        fields["augmentation"] = StateAugmentation(**augmentation | {"observations": observations})
    return DatasetSchema(**fields)


def _convert_lists(value: Any) -> Any:
    """Return `value` with a tuple in place of each list."""
    if isinstance(value, dict):
        return {key: _convert_lists(item) for key, item in value.items()}
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value
