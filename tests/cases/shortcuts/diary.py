import os


def note(what):
    with open(os.environ["DIARY"], "a") as diary:
        print(what, file=diary)
