"""Made-up secrets of real formats. They are built at run time, so that no scanner flags the repository."""

import json
import random
import string
from base64 import b64encode, urlsafe_b64encode
from pathlib import Path

# All tests share the scanner's compiled rules, which take seconds to make.
RULES_CACHE = str(Path(__file__).parents[1] / "build/scanner")

_ALNUM = string.ascii_letters + string.digits
_URL_SAFE, _HEX = _ALNUM + "-_", "0123456789abcdef"

# What may stand round a token in prose, markup, a URL, a command, a log or printed JSON.
SURROUNDINGS = (
    "Use {} for now.",
    "We use {}.",
    "{}, then",
    "({})",
    "[{}]",
    "<{}>",
    "**{}**",
    "_{}_",
    "|{}|",
    "{}!",
    "{}?",
    "{}:x",
    "{}.Next",
    "https://h.test/x?k={}&a=1",
    "https://h.test/{}/send",
    "Bearer%20{}%0A",
    "login -k{} x",
    "\x1b[32m{}\x1b[0m",
    "one\\n{}\\ttwo",
    "密钥是{}。",
    "“{}”",
    "{}—so",
    "<key>{}</key>",
    "old_{}",
)


class MadeUp:
    def __init__(self, seed=0):
        self._dice = random.Random(seed)

    def letters(self, count, alphabet=_ALNUM):
        return "".join(self._dice.choices(alphabet, k=count))

    def github(self):
        return "gh" + "p_" + self.letters(36)

    def password(self):
        """It needs escapes in JSON."""
        return f'{self.letters(5)}7"é\\q/{self.letters(4)}'

    def key_lines(self, size=400):
        body = b64encode(self._dice.randbytes(size)).decode()
        return [body[at : at + 64] for at in range(0, len(body), 64)]

    def jwt(self):
        parts = [{"alg": "HS256", "typ": "JWT"}, {"sub": self.letters(12), "iat": 1_700_000_000}]
        encoded = [urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
        return ".".join([*encoded, self.letters(43)])

    def tokens(self):
        """Secrets that their format gives away, by name."""
        letters, digits = self.letters, lambda count: self.letters(count, string.digits)
        return {
            "Anthropic": "sk-" + f"ant-api03-{letters(93, _URL_SAFE)}AA",
            "OpenAI": "sk-" + f"proj-{letters(74, _URL_SAFE)}T3Blbk" + f"FJ{letters(74, _URL_SAFE)}",
            "Google": "AI" + f"za{letters(35)}",
            "OpenRouter": "sk-" + f"or-v1-{letters(64, _HEX)}",
            "Groq": "gs" + f"k_{letters(52)}",
            "Hugging Face": "h" + f"f_{letters(34, string.ascii_letters)}",
            "AWS key id": "AK" + f"IA{letters(16, string.ascii_uppercase + '234567')}",
            "GitHub": self.github(),
            "GitHub, fine-grained": "github" + f"_pat_{letters(22)}_{letters(59)}",
            "GitLab": "gl" + f"pat-{letters(20)}",
            "Slack": "xo" + f"xb-{digits(12)}-{digits(13)}-{letters(24)}",
            "Stripe": "sk" + f"_live_{letters(24)}",
            "SendGrid": "S" + f"G.{letters(22)}.{letters(43)}",
            "npm": "np" + f"m_{letters(36)}",
            "DigitalOcean": "do" + f"p_v1_{letters(64, _HEX)}",
            "JWT": self.jwt(),
        }

    def settings(self):
        """Secrets that only their surroundings give away: by name, the value and a text that holds it."""
        word, key = f"{self.letters(9)}7!", self.letters(40)
        forms = {
            ".env": (word, "DEBUG=1\nDB_PASSWORD={}\nPORT=5432\n"),
            ".env, quoted": (f"{word} {word[:3]}", 'export SMTP_PASS="{}"\r\n'),
            ".env, numbered lines": (word, "     1\tDEBUG=1\n     2\tREDIS_PASSWORD={}\n"),
            ".env in JSON": (word, '{{"output":"A=1\\nDB_PASSWORD={}\\nB=2\\n"}}'),
            "hex secret": (self.letters(64, _HEX), "SECRET_KEY_BASE={}\n"),
            "AWS secret key": (key, "[default]\naws_secret_access_key = {}\n"),
            "YAML": (word, "db:\n  user: app\n  password: {}\n"),
            "JSON": (word, '{{"user": "app", "clientSecret": "{}"}}'),
            "TOML": (key, "[service]\napi_key = '{}'\n"),
            "properties": (word, "spring.datasource.password={}\n"),
            "XML": (word, "<server><password>{}</password></server>"),
            "flag": (word, "mysql --user=app --password={} shop"),
            "connection string": (word, "Server=db;User Id=app;Password={};Encrypt=true"),
            "URL": (self.letters(14), "postgres://app:{}@db.internal:5432/shop"),
            "MongoDB URL": (self.letters(14), "mongodb+srv://app:{}@cluster0.ab1cd.mongodb.net/shop"),
            "header": (key, "> Authorization: Bearer {}\n"),
        }
        found = {name: (value, form.format(value)) for name, (value, form) in forms.items()}
        lines = self.key_lines()
        return found | {"private key": (lines[2], private_key(lines))}


def private_key(lines, between="\n"):
    armour = "-----{} RSA PRIV" + "ATE KEY-----"
    return between.join([armour.format("BEGIN"), *lines, armour.format("END")])
