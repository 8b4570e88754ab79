"""Computing a set's features in a scratch folder, so that no experiment and no cache is changed."""

from dataclasses import replace
from pathlib import Path

from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.stages.features import Features
from asrpipe.workflow.executor import Executor
from asrpipe.workflow.task import Context


def make_in_scratch(features: Features, scratch: Path, executor: Executor) -> Features:
    """Run a Features task and its Data task below `scratch`, with the cache there too. Return the moved task."""
    folder = ExperimentFolder(scratch)
    data = replace(features.data, path=folder.data(features.data.path.name))
    features = replace(features, path=folder.features(features.path.name), data=data)
    context = Context(scratch, folder.own_cache, executor)
    for task in (data, features):
        task.check(context)
        task.make(task.versioned(task.inputs()), context)
    return features
