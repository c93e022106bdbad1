"""Examples and SequenceExamples through Google's protobuf library: the parser's reference."""

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def _classes():
    file = descriptor_pb2.FileDescriptorProto(name="reference.proto", syntax="proto3")

    def add(message, name, number, kind, *, repeated=False, **more):
        typed = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
        label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
        message.field.add(name=name, number=number, label=label, **typed, **more)

    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, name in enumerate(["bytes", "float", "int64"], 1):
        kind = getattr(_Field, f"TYPE_{name.upper()}")
        add(file.message_type.add(name=f"List_{name}"), "value", 1, kind, repeated=True)
        add(feature, f"{name}_list", number, f"List_{name}", oneof_index=0)
    add(file.message_type.add(name="FeatureList"), "feature", 1, "Feature", repeated=True)
    for name, value in ("feature", "Feature"), ("feature_list", "FeatureList"):
        mapping = file.message_type.add(name=f"{value}s")
        entry = mapping.nested_type.add(name=f"{value}Entry", options={"map_entry": True})
        add(entry, "key", 1, _Field.TYPE_STRING)
        add(entry, "value", 2, value)
        add(mapping, name, 1, f"{value}Entry", repeated=True)
    add(file.message_type.add(name="Example"), "features", 1, "Features")
    sequence = file.message_type.add(name="SequenceExample")
    add(sequence, "context", 1, "Features")
    add(sequence, "feature_lists", 2, "FeatureLists")
    types = descriptor_pool.DescriptorPool().Add(file).message_types_by_name
    return [message_factory.GetMessageClass(types[n]) for n in ("Example", "SequenceExample")]


Example, SequenceExample = _classes()


def _fill(feature, values):
    feature.SetInParent()
    if values is not None:
        text = isinstance(values, bytes) or (
            isinstance(values, list) and bytes in map(type, values)
        )
        array = np.asarray(values, object if text else None).reshape(-1)
        kind = {"O": "bytes_list", "f": "float_list"}.get(array.dtype.kind, "int64_list")
        getattr(feature, kind).SetInParent()
        getattr(feature, kind).value.extend(array.tolist())


def example(features=(), /, **named):
    """Return a serialized Example. None is a Feature with no kind."""
    return sequence_example(dict(features, **named), {})


def sequence_example(context, lists):
    message = SequenceExample()
    for key, values in context.items():
        _fill(message.context.feature[key], values)
    for key, steps in lists.items():
        message.feature_lists.feature_list[key].SetInParent()
        for values in steps:
            _fill(message.feature_lists.feature_list[key].feature.add(), values)
    return message.SerializeToString(deterministic=True)


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return list(getattr(feature, kind).value) if kind else []


def decoded(record):
    """Return each key's values in a serialized Example."""
    return {k: values_of(v) for k, v in Example.FromString(record).features.feature.items()}
