"""ArrayRecord and Snappy files, unparsed, in records a second:"""

import tensorflow as tf
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

import feedline as fl
from benchmarks.features.case import RANDOM, Case, Peer, loading, records
from benchmarks.measure import drain

PAYLOAD = {"x": fl.Payload()}


def cases(folder):
    for label, length, count, size in ("small", 90, 8000, 100), ("large", 150_000, 100, 4):
        rows = [RANDOM.integers(0, 16, length // 2, "u2").tobytes() for _ in range(count)]
        for options in "group_size:1", "group_size:1,uncompressed", "group_size:64,snappy":
            name = f"ArrayRecord, {options}, {label}"
            yield from array_records(
                str(folder / f"{name}.array_record"), name, options, rows, size
            )
        path, source = str(folder / label), tf.data.Dataset.from_tensor_slices(rows)
        tf.data.experimental.TFRecordWriter(path, "SNAPPY").write(source)
        theirs = records(path, compression_type="SNAPPY").batch(size)
        yield loading(f"Snappy, {label}", fl.open(path, PAYLOAD), size, theirs)
        theirs = tf.data.TFRecordDataset(path, "SNAPPY").batch(size)
        yield Case(
            f"Snappy, {label}, read_records",
            count,
            lambda p=path: drain(fl.read_records(p)),
            theirs,
        )


def array_records(path, name, options, rows, size):
    writer = ArrayRecordWriter(path, options)
    drain(map(writer.write, rows))
    writer.close()
    dataset, count = fl.open(path, PAYLOAD), len(rows)
    reader, order = ArrayRecordReader(path, "readahead_buffer_size:0"), RANDOM.permutation(count)
    batches, some = order.reshape(-1, size).tolist(), order[:50].tolist()

    def peer(work):
        """The library has threads of its own."""
        return Peer("array-record", work, 1)

    yield loading(name, dataset, size, peer(lambda: drain(map(reader.read, batches))))
    theirs = peer(lambda: ArrayRecordReader(path).read_all())
    yield Case(f"{name}, read_records", count, lambda: drain(fl.read_records(path)), theirs)
    theirs = peer(lambda: [reader.read([row]) for row in some])
    yield Case(f"{name}, dataset[i]", len(some), lambda: [dataset[row] for row in some], theirs)
