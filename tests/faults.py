def flip_a_late_bit(content):
    place = len(content) * 7 // 8
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGES = [lambda content: b"", lambda content: content[: len(content) // 2], flip_a_late_bit]
