"""Grammars: the sentences that they allow, and recognition within them."""

import random
import re
from itertools import product

import numpy as np
import pytest
import soundfile
from builders import asrpipe, speak

from asrpipe import InputError, Transcriber
from asrpipe.phrases.grammar import read_grammar
from asrpipe.phrases.jsgf import read_jsgf


def sentences(acceptor, longest):
    paths, found = [(0, ())], set()
    for _ in range(longest + 1):
        found |= {" ".join(words) for state, words in paths if state in acceptor.finals}
        paths = [(to, (*words, word)) for state, words in paths for at, word, to in acceptor.arcs if at == state]
    return found


def random_rule(chance, depth):
    """One expansion, in JSGF and as a regular expression."""
    if depth == 0:
        return [chance.choice("abc")] * 2
    forms = [("({} {})", "(?:{}{})"), ("({} | {})", "(?:{}|{})"), ("[{}]", "(?:{})?")]
    forms += [("({})*", "(?:{})*"), ("({})+", "(?:{})+"), ("({} {{a tag}})", "{}")]
    parts = [random_rule(chance, chance.randrange(depth)) for _ in range(2)]
    return [form.format(*(part[side] for part in parts)) for side, form in enumerate(chance.choice(forms))]


def test_jsgf_allows_what_the_same_regular_expression_matches():
    chance = random.Random(0)
    candidates = [letters for length in range(5) for letters in product("abc", repeat=length)]
    for _ in range(100):
        rule, pattern = random_rule(chance, 4)
        expected = {" ".join(letters) for letters in candidates if re.fullmatch(pattern, "".join(letters))}
        assert sentences(read_jsgf(f"public <s> = <inner>; <inner> = {rule};", "g"), 4) == expected, rule


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_jsgf_file_with_all_its_parts(tmp_path, encoding):
    text = """#JSGF V1.0 UTF-8 en;
        grammar home.lights;  /* two
        public rules */
        public <switch> = /2/ on | /0/ never | /0.5/ "go off" <lights.digits>;  // one weight is 0
        <digits> = one [<digits>];
        public <other> = stop <NULL> | start <VOID>;
    """
    (tmp_path / "g").write_text(text, encoding, newline="\r\n")
    assert sentences(read_grammar(tmp_path / "g"), 4) == {"on", "go off one", "go off one one", "stop"}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("public <a> = (x | y;", "g:2: expected '\\)'"),
        ("public <a> = x\n<b> = y;", "g:3: expected ';'"),
        ("\npublic <a> = <digit>; <digits> = x;", "g:3: there is no rule <digit>.*<digits>"),
        ("public <a> = <a> x | y;", "g:2: <a> may come inside itself only at its very end"),
        ("public <a> = x;\n<a> = y;", "g:3: the rule <a> is defined already"),
        ('public <a> = "x;', "g:2: .* is not closed"),
        ("import <other.*>;", "g:2: imports are not supported"),
        ("<a> = x;", "no rule is public"),
        ("public <a> = <VOID>;", "allows no sentence"),
        ("public <a> = " + "(" * 5000 + "x" + ")" * 5000 + ";", "nested too deeply"),
        ("public <r0> = x;" + "".join(f"public <r{n + 1}> = <r{n}> <r{n}>;" for n in range(40)), "over 200,000"),
    ],
    ids=range(11),
)
def test_a_faulty_grammar_gives_its_line(rules, message):
    with pytest.raises(InputError, match=message):
        read_jsgf(f"#JSGF V1.0;\n{rules}", "g")


def test_only_whole_sentences_of_the_grammar_are_recognised(an4):
    model = Transcriber(an4.folder)
    paths = sorted(an4.utterances)
    inside, outside = paths[::2], paths[1::2]
    grammar = [an4.utterances[path] for path in inside]
    assert [model.transcribe(path, grammar=grammar).text for path in inside] == grammar
    assert {model.transcribe(path, grammar=grammar).text for path in outside} == {""}
    assert model.transcribe(outside[0]).text


def test_a_grammar_in_a_stream_and_on_the_command_line(an4, tmp_path):
    path, said = max(an4.utterances.items(), key=lambda item: len(item[1]))
    words = " | ".join(sorted({word.lower() for word in said.split()}))
    (tmp_path / "g.jsgf").write_text(f"#JSGF V1.0;\ngrammar g;\npublic <s> = ({words} | ПРИВЕТ)+;\n")
    outcome = asrpipe("transcribe", an4.folder, path, "--grammar", tmp_path / "g.jsgf")
    assert outcome.out == f"{path.stem} {said.lower()}\n" and "ПРИВЕТ" in outcome.err
    stream = Transcriber(an4.folder).stream(grammar=tmp_path / "g.jsgf")
    for chunk in np.array_split(soundfile.read(path)[0], 17):
        stream.accept(chunk)
    assert stream.finish().text == said.lower()


def test_a_ctc_model_follows_a_grammar(finished):
    model = Transcriber(finished.folder, vad=False, grammar=["ab cd", "dab"])
    chance = np.random.default_rng(0)
    heard = [model.transcribe(speak(said.split(), chance), 16000).text for said in ("ab cd", "dab", "ca ca bad ca")]
    assert heard == ["ab cd", "dab", ""]
