"""One seed's TensorBoard events: scalars, and a session for the HParams tab.

Records are written directly, because the thread of TensorBoard's own writer hides a full disk.
"""

import dataclasses
import json
import time
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData, SessionEndInfo
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rhucrl.settings.identity import flatten_settings
from rhucrl.settings.run import TrainSettings

FILE_PREFIX = "events.out.tfevents."
TAG_GROUPS = ("train", "eval", "model", "loss", "time")
FINAL_TAGS = {
    key: f"eval/final_{key}" for key in ("robust_return", "nominal_return", "pessimistic_return")
}
HPARAMS_METRICS = (
    *FINAL_TAGS.values(),
    "train/return",
    "eval/robust_return",
    "eval/nominal_return",
)
HPARAM_TYPES = {
    bool: api_pb2.DATA_TYPE_BOOL,
    int: api_pb2.DATA_TYPE_FLOAT64,
    float: api_pb2.DATA_TYPE_FLOAT64,
}


def start_session(directory: Path, settings: TrainSettings, seed: int) -> None:
    """Replace the event files in `directory` with one that holds the hyperparameters."""
    for path in directory.glob(f"{FILE_PREFIX}*"):
        path.unlink()
    values = dict(flatten_settings(settings, dataclasses.asdict(settings))) | {"seed": seed}
    hyperparameters = {
        key: value if isinstance(value, int | float | str) else json.dumps(value, default=str)
        for key, value in values.items()
        if value is not None  # a column must have one type to be sorted
    }
    # TensorBoard takes the columns from any one run, so they follow from the schema alone.
    experiment = api_pb2.Experiment(
        hparam_infos=_list_hparam_infos(TrainSettings),
        metric_infos=[{"name": {"tag": tag}} for tag in HPARAMS_METRICS],
    )
    events = [
        Event(file_version="brain.Event:2"),
        _make_hparams_event(metadata.EXPERIMENT_TAG, experiment=experiment),
        Event(summary=hparams_pb(hyperparameters)),
    ]
    _append_events(directory, events)


def write_rows(directory: Path, rows: Iterable[Mapping[str, float]]) -> None:
    events = [
        _make_scalar_event(row["env_steps"], {_get_tag(key): row[key] for key in row})
        for row in rows
    ]
    _append_events(directory, events)


def end_session(directory: Path, entry: Mapping[str, Any]) -> None:
    """Record the returns and the status of the seed's `entry` in the summary."""
    returns = {tag: entry[key] for key, tag in FINAL_TAGS.items() if entry[key] is not None}
    status = api_pb2.STATUS_FAILURE if entry["status"] == "failed" else api_pb2.STATUS_SUCCESS
    end = SessionEndInfo(status=status, end_time_secs=time.time())
    events = [_make_scalar_event(entry["env_steps"], returns)] if returns else []
    events.append(_make_hparams_event(metadata.SESSION_END_INFO_TAG, session_end_info=end))
    _append_events(directory, events)


def _get_tag(key: str) -> str:
    """The tag of a key of metrics.jsonl, such as `train/return` or `model/coverage_90`."""
    group = key.partition("/")[0]
    if "/" in key and group in TAG_GROUPS:
        return key
    return f"{'model' if group == 'coverage' else 'train'}/{key.replace('/', '_')}"


def _list_hparam_infos(schema: type, prefix: str = "") -> Iterator[Any]:
    hints = typing.get_type_hints(schema)
    for field in dataclasses.fields(schema):
        name, hint = prefix + field.name, hints[field.name]
        if dataclasses.is_dataclass(hint):
            yield from _list_hparam_infos(typing.cast(type, hint), f"{name}.")
        else:
            hint = typing.get_args(hint)[0] if isinstance(hint, UnionType) else hint
            data_type = HPARAM_TYPES.get(hint, api_pb2.DATA_TYPE_STRING)
            yield api_pb2.HParamInfo(name=name, type=data_type)


def _make_hparams_event(tag: str, **content: Any) -> Event:
    plugin_data = metadata.create_summary_metadata(HParamsPluginData(**content))
    value = Summary.Value(tag=tag, metadata=plugin_data, tensor=metadata.NULL_TENSOR)
    return Event(summary=Summary(value=[value]))


def _make_scalar_event(step: float, scalars: Mapping[str, float]) -> Event:
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
    return Event(step=int(step), summary=Summary(value=values))


def _append_events(directory: Path, events: Iterable[Event]) -> None:
    new_path = directory / f"{FILE_PREFIX}{time.time_ns()}"
    directory.mkdir(exist_ok=True)
    with max(directory.glob(f"{FILE_PREFIX}*"), default=new_path).open("ab") as file:
        for event in events:
            event.wall_time = time.time()
            RecordWriter(file).write(event.SerializeToString())
