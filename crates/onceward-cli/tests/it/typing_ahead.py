"""Runs `onceward chat` on a terminal, types ahead of its prompt, and then rejects. Prints the screen."""

import os
import pty
import re
import sys

binary, message = sys.argv[1:]
child, terminal = pty.fork()
if child == 0:
    os.execv(binary, [binary, "chat"])

screen = ""


def wait_for(pattern: str) -> re.Match[str]:
    global screen
    while not (found := re.search(pattern, screen)):
        screen += os.read(terminal, 65536).decode()
    return found


os.write(terminal, f"{message}\ny\nyes\nand one more thing\n".encode())
found = wait_for(r"Type `(\w+) y`[\s\S]*Not sent.*one more thing|decides")
if found[1]:
    os.write(terminal, f"{found[1]} n\n".encode())
wait_for(r"decides.*\n[\s\S]*> ")
os.write(terminal, b"\x04")
os.waitpid(child, 0)
print(screen)
