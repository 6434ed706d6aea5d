"""Finding entities in texts. The tagger that the user named is used, or none: there is no silent fallback."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ppaudit.records.formats import read_table
from ppaudit.records.record import Entity, Tagger
from ppaudit.records.source import Source
from ppaudit.records.table import as_text, column_key, folded
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.files import display_path

_OTHERS = "--tagger stanza:DIR, --tagger hf:MODEL (such as hf:dslim/bert-base-NER) or --tagger terms:FILE"
_CLINICAL = {"tokenize": "mimic", "ner": "i2b2"}
_DOWNLOAD = """python -c "import stanza; stanza.download('en', package='mimic', processors={'ner': 'i2b2'})\""""
_TERM_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[\w\u0300-\u036f]+|[^\w\s]")


def open_tagger(name: str | None, device: str = "cpu") -> Tagger:
    kind, _, place = (name or "stanza").partition(":")
    if kind == "stanza":
        return without_punctuation(_stanza(Path(place).expanduser() if place else None, device))
    if kind == "hf" and place:
        return without_punctuation(_token_classifier(place, device))
    if kind == "terms" and place:
        return _terms(Path(place).expanduser())
    raise InputError(f"--tagger {kind}: is unknown or incomplete. Use --tagger stanza, {_OTHERS}.")


def without_punctuation(tagger: Tagger) -> Tagger:
    """A model may tag a bare mark, which would give a swapped copy away. A listed term, such as "+", is meant."""
    return lambda texts: [
        [entity for entity in entities if any(map(str.isalnum, text[entity.start : entity.end]))]
        for text, entities in zip(texts, tagger(texts), strict=True)
    ]


def _stanza(folder: Path | None, device: str) -> Tagger:
    import stanza

    settings = {"package": None, "processors": _CLINICAL, "download_method": None, "logging_level": "CRITICAL"}
    try:
        pipeline = stanza.Pipeline("en", **settings, **{"dir": str(folder)} if folder else {}, use_gpu=device != "cpu")
    except Exception:  # stanza has an error class for each missing piece
        pipeline = None
    if pipeline is None or "ner" not in pipeline.processors:  # a missing package only warns, and then finds nothing
        where = f"in {display_path(folder)}" if folder else "installed"
        remedy = f"Get it with: {_DOWNLOAD}. Or pass {_OTHERS}."
        raise InputError(f"stanza's clinical model isn't {where}, and swapping entities needs a tagger. {remedy}")

    def entities(text: str, document: Any) -> list[Entity]:
        in_place = (span for span in document.ents if text[span.start_char : span.end_char] == span.text)
        return [Entity(span.start_char, span.end_char, span.type) for span in in_place]

    return lambda texts: [entities(*pair) for pair in zip(texts, pipeline.bulk_process(list(texts)), strict=True)]


def _token_classifier(name: str, device: str) -> Tagger:
    """transformers' pipeline ends byte-level words only at spaces, so it would miss a name after a bracket."""
    from ppaudit.models.batch import Batch, Example, by_length
    from ppaudit.models.configs import load_config
    from ppaudit.models.folder import locate
    from ppaudit.models.loading import load_network, load_tokenizer, window
    from ppaudit.tasks.tagging import Tagging, entity_spans
    from ppaudit.tasks.tokenizing import windows_of

    folder = locate(name, role="tagger")
    config = load_config(folder)
    tokenizer = load_tokenizer(folder)
    if not any("TokenClassification" in architecture for architecture in config.architectures or ()):
        raise InputError(f"--tagger hf:{folder.name}: isn't a token classifier. Try hf:dslim/bert-base-NER.")
    network = load_network(folder, Tagging.auto_class, config).to(device).requires_grad_(False)

    def entities(words: list[Any]) -> list[Entity]:
        spans = sorted(entity_spans([tag for _, _, tag in words]))
        return [Entity(words[first][0], words[last][1], kind) for first, last, kind in spans]

    def tag(texts: Sequence[str]) -> list[list[Entity]]:
        split = windows_of([[text] for text in texts], tokenizer, window(network, tokenizer), stride=0)
        pieces = [(number, piece) for number, windows in enumerate(split) for piece in windows]
        examples = [Example(piece.ids, piece.types, piece.ids, 0) for _, piece in pieces]
        words: list[dict[int, Any]] = [{} for _ in texts]  # for each word: its start, its end and its first token's tag
        predicted: dict[int, list[int]] = {}
        for rows in by_length(examples, Tagging.batch_tokens):
            batch = Batch([examples[row] for row in rows], tokenizer.pad_token_id or 0, device)
            predicted |= dict(zip(rows, network(**batch.inputs()).logits.argmax(dim=2).tolist(), strict=True))
        for row, (number, piece) in enumerate(pieces):
            for word, (start, end), label in zip(piece.words, piece.offsets, predicted[row], strict=False):
                if word is not None:
                    start += texts[number][start : start + 1].isspace()
                    words[number].setdefault(word, [start, end, config.id2label[label]])[1] = end
        return [entities(list(found.values())) for found in words]

    return tag


def _terms(path: Path) -> Tagger:
    """The longest listed term at each place, as whole words and in any case."""
    table = read_table(Source(path, {"term", "type"}))
    keys = [column_key(name) for name in table.columns]
    if keys.count("term") != 1 or keys.count("type") != 1:
        raise InputError(f"--tagger terms:{display_path(path)}: needs the columns 'term' and 'type'.")
    types: dict[tuple[str, ...], str] = {}
    for number, row in enumerate(table.rows, 1):
        term, kind = (folded(as_text(row[keys.index(key)]).strip()) for key in ("term", "type"))
        if not term or not kind:
            raise InputError(f"--tagger terms:{display_path(path)}: row {number} lacks its term or type. Fill it in.")
        types.setdefault(tuple(_TERM_WORD.findall(term)), kind)
    lengths = sorted({len(term) for term in types}, reverse=True)

    def find(text: str) -> list[Entity]:
        places = list(_TERM_WORD.finditer(text))
        words = tuple(folded(place[0]) for place in places)
        found = []
        at = 0
        while at < len(words):
            size = next((size for size in lengths if at + size <= len(words) and words[at : at + size] in types), 0)
            if size:
                found.append(Entity(places[at].start(), places[at + size - 1].end(), types[words[at : at + size]]))
            at += size or 1
        return found

    return lambda texts: [find(text) for text in texts]
