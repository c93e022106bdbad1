"""Text such as C4, tokenised once, for next-token and for span-corruption training."""

from collections.abc import Callable
from typing import Any

import numpy as np

import feedline as fl


def tokenise(documents: fl.Dataset, encode: Callable[[list[str]], Any]) -> fl.Dataset:
    """Return the `ids` of each row's `text`, which are computed once and stored.

    Examples:
        >>> pages = fl.from_arrays({"text": ["ab", "c"]})
        >>> fl.recipes.text.tokenise(pages, lambda texts: [list(t.encode()) for t in texts])[0]
        {'ids': array([97, 98])}

    Args:
        documents: A dataset with the column `text`.
        encode: Takes a list of texts, and returns for each a list or, more quickly, an array of
            ids. It runs on threads. For a tokenizer that holds the GIL, use `map_rows` instead.
    """

    def ids(batch: dict[str, Any]) -> dict[str, Any]:
        return {"ids": encode([t if isinstance(t, str) else t.decode() for t in batch["text"]])}

    return documents.select("text").map(ids).cache()


def for_next_token(tokens: fl.Dataset, length: int, *, end: int, start: int = 0) -> fl.Dataset:
    """Return packed rows of `inputs` and `targets`, in which every token is a target once.

    Examples:
        >>> tokens = fl.from_arrays({"ids": fl.RaggedArray.from_lengths(np.array([5, 6, 7]), [3])})
        >>> row = fl.recipes.text.for_next_token(tokens, 4, end=1)[0]
        >>> row["inputs"].tolist(), row["targets"].tolist()
        ([0, 5, 6, 7], [5, 6, 7, 1])

    Args:
        tokens: A dataset with the ragged column `ids`, such as `tokenise` returns.
        length: The number of tokens in a row.
        end: The id that is added to the end of each document.
        start: The id in `inputs` at the beginning of a segment, where no token comes before.
    """

    def shift(batch: dict[str, Any]) -> dict[str, Any]:
        targets = batch.pop("ids")
        inputs = np.where(batch["_position"] > 0, np.roll(targets, 1, axis=1), start)
        return batch | {"inputs": inputs.astype(targets.dtype), "targets": targets}

    return tokens.pack(length, end=end).map(shift)


def for_span_corruption(
    tokens: fl.Dataset,
    *,
    end: int,
    sentinel: int,
    length: int = 568,
    density: float = 0.15,
    mean_span: float = 3,
) -> fl.Dataset:
    """Return T5's task, in which `inputs` lack some spans of tokens and `targets` has those.

    Examples:
        >>> tokens = fl.from_arrays({"ids": [list(range(2, 500)), list(range(2, 400))]})
        >>> row = fl.recipes.text.for_span_corruption(tokens, end=1, sentinel=999)[0]
        >>> row["inputs"].shape, row["targets"].shape
        ((512,), (114,))

    `_mask/<name>` marks the padding of the last row.

    Args:
        tokens: A dataset with the ragged column `ids`, such as `tokenise` returns.
        end: The id that ends each document, and also `inputs` and `targets`.
        sentinel: The id of the first sentinel, from which the others count down. A sentinel stands
            where the other side has the tokens.
        length: The number of tokens in a row before any are hidden.
        density: The share of the tokens that are hidden.
        mean_span: The mean number of tokens in a hidden span.
    """

    def counts(real: Any) -> tuple[Any, Any]:
        noise = np.minimum(np.maximum(np.round(real * density), 1), real - 1).astype(int)
        spans = np.minimum(np.round(noise / mean_span), real - noise).clip(1).astype(int)
        return noise, spans

    def corrupt(batch: dict[str, Any], rng: fl.Draws) -> dict[str, Any]:
        ids, real = batch["ids"], batch["_mask"]
        noise, spans = counts(total := real.sum(axis=1, keepdims=True))
        # Kept and hidden spans take turns, so sorting their numbers lays them out.
        kept = 2 * _span_numbers(rng.uniform(shape=length), total - noise, spans)
        hidden = 2 * _span_numbers(rng.uniform(shape=length), noise, spans) + 1
        numbers = np.sort(np.hstack([kept, hidden]), axis=1)[:, :length]
        firsts, result = np.diff(numbers, prepend=-1) > 0, {}
        for name, gone in ("inputs", numbers % 2 == 1), ("targets", numbers % 2 == 0):
            values = np.column_stack(
                [np.where(gone, sentinel - numbers // 2, ids), [end] * len(ids)]
            )
            shown = np.column_stack([real & (firsts | ~gone), [True] * len(ids)])
            result[name] = fl.RaggedArray.from_lengths(
                values[shown].astype(ids.dtype), shown.sum(1)
            )
        return result

    noise, spans = counts(np.array(length))
    sizes = {"inputs": length - noise + spans + 1, "targets": noise + spans + 1}
    pads = (fl.Pad(int(size), on=name) for name, size in sizes.items())
    return tokens.pack(length, end=end).map(corrupt, *pads)


def _span_numbers(draws: Any, tokens: Any, spans: Any) -> Any:
    """Cut so many tokens into spans at random, and number those. Any further place sorts last."""
    inside = np.arange(draws.shape[1]) < tokens
    draws = np.where(inside, draws, 2)
    draws[:, 0] = -1  # The first token starts a span, and so do those with the least draws.
    starts = draws <= np.take_along_axis(np.sort(draws, axis=1), spans - 1, axis=1)
    return np.where(inside, starts.cumsum(axis=1) - 1, draws.shape[1])
