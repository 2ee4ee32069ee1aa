import subprocess
import sys
from pathlib import Path


def answer(input):
    program = "import sys, with_openai; print(with_openai.chat(sys.argv[1]))"
    command = [sys.executable, "-c", program, input]  # QUESTION
    return subprocess.check_output(command, text=True, cwd=Path(__file__).parent).strip()
