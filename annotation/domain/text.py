import re

# NUL and unpaired surrogates, which PostgreSQL or UTF-8 cannot store.
UNSTORABLE_PATTERN = re.compile("[\0\ud800-\udfff]")
# A spreadsheet evaluates a CSV cell that starts with one of these as a formula.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_quoted(value: object) -> str:
    """Quote `value` for a message: truncated to 60 characters, with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def remove_unstorable_chars(text: str) -> str:
    return UNSTORABLE_PATTERN.sub("", text)


def describe_mail_error(error: Exception) -> str:
    """Return the SMTP server's reply in `error`, or else its message, as one line of at most 300 characters."""
    recipient_errors = getattr(error, "recipients", {}).values()
    reply = next((text for _, text in recipient_errors), getattr(error, "smtp_error", None))
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else str(error)
    return " ".join(remove_unstorable_chars(text).split())[:300] or type(error).__name__


def escape_csv_formula(value: str) -> str:
    """Prefix an apostrophe to a formula, even if it has some already, so that `unescape_csv_formula` is the inverse."""
    return "'" + value if value.lstrip("'").startswith(FORMULA_PREFIXES) else value


def unescape_csv_formula(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_PREFIXES) else cell
