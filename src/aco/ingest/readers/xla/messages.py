"""The protobuf messages of an XLA profile, with only the fields that Python reads.

The numbers are those of xplane.proto, hlo.proto and xla_data.proto. Declaring them here spares a
dependency on TensorFlow or JAX. Text is declared as bytes, so that bad UTF-8 spoils no message.
"""

from functools import cache
from typing import Any

# Each field is "number name type". A type that ends in * repeats, and one that ends in ? can be
# told from its default.
MESSAGES = {
    "Plane": "2 name bytes, 4 events EventEntry*, 5 names NameEntry*, 6 stats Stat*",
    "EventEntry": "1 key int64, 2 value EventKind",
    "NameEntry": "1 key int64, 2 value StatKind",
    "Stat": "1 kind int64, 2 real double?, 3 unsigned uint64?, 4 signed int64?, 5 text bytes?, "
    "6 data bytes?, 7 reference uint64?",
    "EventKind": "2 name bytes, 5 stats Stat*",
    "StatKind": "2 name bytes",
    "Hlo": "1 module Module",
    "Module": "1 name bytes, 3 computations Computation*",
    "Computation": "2 instructions Instruction*",
    "Instruction": "1 name bytes, 3 shape Shape, 7 source Source, 35 id int64, 36 operands int64*",
    "Shape": "3 dimensions int64*",
    "Source": "2 op_name bytes",
}


def parsed(message: str, data: bytes) -> Any:
    """Returns None if the data is damaged."""
    from google.protobuf.message import DecodeError

    try:
        return _classes()[message].FromString(data)
    except DecodeError:
        return None


@cache
def _classes() -> dict[str, Any]:
    return message_classes(MESSAGES)


def message_classes(messages: dict[str, str]) -> dict[str, Any]:
    """Make a class for each of these declarations."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="xla.proto", package="xla")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, field_name, kind in map(str.split, fields.split(",")):
            field = message.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            if kind.endswith("?"):
                if not message.oneof_decl:
                    message.oneof_decl.add(name="value")
                field.oneof_index = 0
            if (kind := kind.rstrip("*?")) in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".xla.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    find = pool.FindMessageTypeByName
    return {name: message_factory.GetMessageClass(find(f"xla.{name}")) for name in messages}
