"""Prints the keys and the expected ciphertext that rdma-core's test_mlx5_crypto.py asks for."""

import json
import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

KEY = bytes(range(32))


def ciphertext(blocks):
    """Each block of 512 bytes is one data unit, and its index is the tweak."""
    data = b"".join(
        Cipher(algorithms.AES(KEY), modes.XTS(index.to_bytes(16, "little")))
        .encryptor()
        .update(b"c" * 512)
        for index in range(blocks)
    )
    return struct.unpack(f"!{len(data) // 8}Q", data)


details = {
    "plaintext_key": struct.unpack("8I", KEY),
    "encrypted_data_for_512_c": ciphertext(1),
    "encrypted_data_for_1024_c": ciphertext(2),
}
print(json.dumps([details]))
