"""Turns each line of standard input from text into token ids, or back, with a checkpoint's tokeniser."""

import argparse
import sys

from transformers import AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("action", choices=["encode", "chat", "decode"], help="chat encodes a line as a user's message")
parser.add_argument("model", help="the checkpoint's folder")
arguments = parser.parse_args()
tokenizer = AutoTokenizer.from_pretrained(arguments.model)

for line in sys.stdin.read().splitlines():
    if arguments.action == "encode":
        print(*tokenizer.encode(line))
    elif arguments.action == "chat":
        messages = [{"role": "user", "content": line}]
        print(*tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False))
    else:
        print(tokenizer.decode([int(token) for token in line.split()], skip_special_tokens=True))
