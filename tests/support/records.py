"""TFRecord framing, written the slow and obvious way."""

import gzip
import struct
import zlib


def _table_entry(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_TABLE = [_table_entry(byte) for byte in range(256)]
COMPRESSORS = {None: bytes, "gzip": gzip.compress, "zlib": zlib.compress}


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _TABLE[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return (packed := struct.pack("<Q", length)) + masked_crc(packed)


def framed(payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def write_records(path, payloads, compression=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(COMPRESSORS[compression](framed(payloads)))
    return path


def unframed(data):
    payloads, position = [], 0
    while position < len(data):
        (length,) = struct.unpack_from("<Q", data, position)
        payloads.append(data[position + 12 : position + 12 + length])
        position += 16 + length
    assert framed(payloads) == data
    return payloads


def flip_bit(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 4]))
