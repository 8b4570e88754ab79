"""The model card of an exported folder."""

from typing import Any

from asrpipe.config.decoders import JointDecoderConfig, ScoreKind
from asrpipe.inference import sherpa
from asrpipe.markdown import escape, table
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.system import TrainedSystem


def readme(name: str, system: TrainedSystem, decoder: SystemDecoder, description: dict[str, Any]) -> str:
    return f"""# {escape(name)}

A speech recogniser, exported by asrpipe {description["asrpipe_version"]}. It runs without torch:

```sh
asrpipe transcribe THIS_FOLDER talk.m4a --format srt
```

{table(["Part", "What it is"], _parts(system, decoder, description))}
## Error rates

{_error_rates(description)}
`vad.onnx` is Silero VAD, by the Silero team. Its licence is in `vad.LICENSE`.
"""


def _parts(system: TrainedSystem, decoder: SystemDecoder, description: dict[str, Any]) -> list[list[str]]:
    config = system.config
    features = config.features
    kind = "hybrid" if config.score_kind is ScoreKind.HMM_STATES else "CTC"
    if isinstance(decoder.config, JointDecoderConfig):
        kind += f" and {decoder.config.type}"
    network = f"{kind}, {config.model.encoder.type} encoder, {len(system.card.main_classes.symbols)} classes"
    search = f"{decoder.name} ({decoder.config.type})"
    if decoder.is_tunable:
        origin = "chosen on dev" if decoder.chosen_weights else "not tuned"
        search += f", LM weight {decoder.weights.lm_weight:g} and penalty {decoder.weights.word_penalty:g}, {origin}"
    has_partials = description["network"]["context"] is not None
    obstacles = sherpa.obstacles(system, decoder)
    return [
        ["Network", f"{network}, {'int8' if description['int8'] else 'float32'}"],
        ["Features", f"{features.type} at {features.sample_frequency} Hz, CMVN: {features.cmvn}"],
        ["Decoder", search],
        ["Streaming", "With partial words" if has_partials else "Segment by segment"],
        ["sherpa-onnx", f"Cannot run it: {'; '.join(obstacles)}" if obstacles else "Runs model.onnx with tokens.txt"],
    ]


def _error_rates(description: dict[str, Any]) -> str:
    if not description["results"]:
        return "None were measured with this network and decoder. Run `asrpipe evaluate THIS_FOLDER --data SET`.\n"
    rows = [
        [row["set"], row["unit"], row["words"], f"{row['wer']:.2f}", f"{row['cer']:.2f}" if "cer" in row else ""]
        for row in description["results"]
    ]
    when = "in its experiment, before the network became int8" if description["int8"] else "in its experiment"
    return f"As measured {when}. The first set is dev.\n\n{table(['Set', 'Unit', 'Count', '%WER', '%CER'], rows)}"
