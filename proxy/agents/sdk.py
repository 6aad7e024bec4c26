"""Any program that uses a provider's SDK, and so reads its base URL from a variable."""

from pathlib import Path
from urllib.parse import urlsplit

from fairlead.proxy.agents.agent import Agent, Outlet, exports
from fairlead.proxy.config.foreign import read_dotenv
from fairlead.sanitizers.jsonio import text_at

_DEFAULTS = {
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
}
# These have no default host. LangChain and LiteLLM read the first.
_IF_SET = ("OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "ANTHROPIC_VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL")
# In some SDKs OPENAI_BASE_URL beats these, which would take their keys to OpenAI.
_RIVALS = {"OPENAI_BASE_URL": ("OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT")}


class SdkProgram(Agent):
    name = "sdk"
    title = "the program"
    flags = ("--help", "--version", "-V")
    detour_advice = (
        "Fairlead sets ANTHROPIC_BASE_URL, OPENAI_BASE_URL and GOOGLE_GEMINI_BASE_URL. If it reads none of "
        "them, start `fairlead serve` and give it that address as its base URL."
    )

    def survey(self) -> list[Outlet]:
        file = next(filter(Path.is_file, (folder / ".env" for folder in self.upwards)), None)
        written = read_dotenv(file) if file else {}
        outlets = [self.variable(name) for name in _IF_SET if self.env.get(name)]
        for name, default in _DEFAULTS.items():
            outlet, rivals = self.variable(name, default), _RIVALS.get(name, ())
            if not outlet.source:
                if text_at(written, name, *rivals):
                    # The program may or may not load that file, and our variable would beat it.
                    outlet.doubt = f"{file} names a host: export that variable"
                elif text_at(self.env, *rivals):
                    continue
                # SDKs disagree on whether Anthropic's base URL ends in /v1.
                outlet.by_request = name == "ANTHROPIC_BASE_URL"
            outlets.append(outlet)
        return outlets

    def lasting(self, origin: str) -> str:
        return exports({name: origin + urlsplit(url).path for name, url in _DEFAULTS.items()})
