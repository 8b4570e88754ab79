// The search among a decode's utterances. It looks for whole words, in what was said and in what was heard.

const TERM = /"([^"]+)"|(\S+)/g; // a phrase in quotes, or one word

// Neither letter case nor the Unicode form of an accent matters.
function fold(text) {
  return text.toLowerCase().normalize("NFC");
}

// The forms of an utterance's text in which the search looks. They are made on first use.
function searchable(utterance) {
  if (!utterance.searchable) {
    const sides = [SAID, HEARD].map((side) => wordsOf(utterance.alignment, side));
    utterance.searchable = {
      spaced: fold(sides.map((words) => ` ${words.join(" ")} `).join("\n")),
      unspaced: fold(sides.map((words) => words.join("")).join("\n")),
      names: [utterance.id, utterance.speaker].map(fold),
    };
  }
  return utterance.searchable;
}

// A test of whether an utterance has the term among its words. A * at either end stands for the rest of a word.
function wordTest(term, decode) {
  if (decode.split === "characters" || UNSPACED_CHARACTER.test(term)) {
    const characters = term.replace(/^\*|\*$|\s/g, "");
    return ({ unspaced }) => unspaced.includes(characters);
  }
  const needle = ` ${term} `.replace(/\s+/g, " ").replace(/^ \*|\* $/g, "");
  return ({ spaced }) => spaced.includes(needle);
}

// A term is a word, an id or a speaker. Only if it is none of those in any utterance does part of an id count.
function termTest(term, decode) {
  const hasWord = wordTest(term, decode);
  const isWhole = (text) => hasWord(text) || text.names.includes(term);
  if (decode.utterances.some((utterance) => isWhole(searchable(utterance)))) return isWhole;
  return ({ names }) => names.some((name) => name.includes(term));
}

// The decode's utterances that have every term of the query.
function search(decode, query) {
  const tests = Array.from(fold(query).matchAll(TERM), ([, phrase, word]) => termTest(phrase ?? word, decode));
  return decode.utterances.filter((utterance) => tests.every((test) => test(searchable(utterance))));
}
