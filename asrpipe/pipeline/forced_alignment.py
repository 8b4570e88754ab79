"""`asrpipe align`: the times of the words and phones of a transcribed data directory."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from asrpipe.alignment.aligner import Aligner, Unalignable
from asrpipe.alignment.archive import describe_failures
from asrpipe.alignment.times import Interval, textgrid, tiers
from asrpipe.config.section import absolute
from asrpipe.decoding.word_times import ctm_line
from asrpipe.errors import InputError, some_of
from asrpipe.features.store import FeatureStore
from asrpipe.files import digest, merged_folder, write_lines
from asrpipe.kaldi.tables import read_text
from asrpipe.pipeline.executor import Executor
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.task import Context
from asrpipe.progress import Progress, log
from asrpipe.training.inference import TrainedModel
from asrpipe.workers import map_in_threads

Tiers = dict[str, list[Interval]]


def align_data_dir(
    trained: TrainedModel, data: Path, out: Path, jobs: int, reading: Mapping[str, Any]
) -> tuple[int, int]:
    """Returns how many utterances were aligned, and how many were not. `reading` has keys of the data section."""
    aligner = Aligner(trained.card.main_classes)
    if data.is_dir() and not (data / "text").exists():
        raise InputError(f"{data} has no text. Aligning needs transcripts; to get words, use 'asrpipe transcribe'.")
    with (
        merged_folder(out, ["phones.ctm", "failed.txt"], last="words.ctm") as folder,
        tempfile.TemporaryDirectory(dir=out) as scratch,
    ):
        store, text = _prepare(trained, data, absolute(scratch), jobs, reading)
        _report_unknown_words(aligner, text)
        failed = _write_times(trained, aligner, store, text, folder, jobs)
        if (failures := sum(map(len, failed.values()))) == len(text):
            raise InputError(f"{data}: no utterance could be aligned: {describe_failures(failed)}. Check the text.")
        if failed:
            log.warning("%d utterance(s) could not be aligned: %s", failures, describe_failures(failed))
            write_lines(folder / "failed.txt", (f"{key} {reason}" for reason, keys in failed.items() for key in keys))
    return len(text) - failures, failures


def _prepare(
    trained: TrainedModel, data: Path, scratch: Path, jobs: int, reading: Mapping[str, Any]
) -> tuple[FeatureStore, dict[str, list[str]]]:
    config, source = trained.card.config, str(absolute(data))
    plan = Plan(
        config.model_copy(
            update={"data": config.data.model_copy(update=reading), "exp_dir": scratch, "cache_dir": scratch / "cache"}
        )
    )
    features = plan.features(source, "DATA_DIR")
    for task in plan.tasks():
        task.check()
        task.make(task.inputs(), Context(plan.config.cache_dir, scratch, Executor(jobs)))
    return trained.open_store(features), read_text(plan.data(source, "DATA_DIR") / "text")


def _report_unknown_words(aligner: Aligner, text: dict[str, list[str]]) -> None:
    if unknown := sorted(word for word in set().union(*text.values()) if not aligner.pronunciations(word)):
        log.warning("%d word(s) have no pronunciation: %s", len(unknown), some_of(unknown))


def _write_times(
    trained: TrainedModel, aligner: Aligner, store: FeatureStore, text: dict[str, list[str]], folder: Path, jobs: int
) -> dict[str, list[str]]:
    shift = trained.frame_shift

    def align(item: tuple[str, np.ndarray]) -> tuple[str, Tiers | Unalignable, float]:
        key, scores = item
        try:
            alignment = aligner.align(aligner.compile(text[key]), lambda classes: scores.take(classes, axis=1))
        except Unalignable as reason:
            return key, reason, 0.0
        return key, tiers(alignment, text[key], aligner.classes, shift), len(scores) * shift

    failed = defaultdict(list)
    (folder / "textgrid").mkdir()
    with ExitStack() as stack, Progress("align", len(text), "utt") as progress:
        files = {tier: stack.enter_context(open(folder / f"{tier}.ctm", "wb")) for tier in ("words", "phones")}
        for key, found, seconds in map_in_threads(align, trained.main_scores(store), jobs):
            progress.advance()
            if isinstance(found, Unalignable):
                failed[str(found)].append(key)
                continue
            for tier, file in files.items():
                file.writelines(f"{ctm_line(key, *interval)}\n".encode() for interval in found[tier])
            (folder / "textgrid" / f"{_file_name(key)}.TextGrid").write_text(textgrid(found, seconds), "utf-8")
    return failed


def _file_name(key: str) -> str:
    """An id such as ../x must not lead anywhere."""
    name = "".join(sign if sign.isalnum() else quote(sign, safe="") for sign in key)
    name = "%2E" + name[1:] if name.startswith(".") else name
    return name if len(name.encode()) <= 200 else f"{name[:40]}-{digest(key)}"
