"""Building the tool's arguments from a test's usual options and its changes to them."""


def command_line(*options):
    """The tool refuses an option that is given twice. In a test, the later replaces the earlier."""
    values = {}
    for word in map(str, options):
        if word.startswith("--"):
            latest = values[word] = []
        latest.append(word)
    return [word for words in values.values() for word in words]
