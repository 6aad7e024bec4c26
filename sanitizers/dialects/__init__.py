"""One dialect per wire format."""

from fairlead.sanitizers.dialects.anthropic import Anthropic
from fairlead.sanitizers.dialects.base import Dialect
from fairlead.sanitizers.dialects.bedrock import Bedrock
from fairlead.sanitizers.dialects.chat import Chat
from fairlead.sanitizers.dialects.gemini import Gemini
from fairlead.sanitizers.dialects.responses import Responses
from fairlead.sanitizers.profiles import DialectName

DIALECTS: dict[DialectName, Dialect] = {
    dialect.name: dialect for dialect in (Anthropic(), Chat(), Responses(), Gemini(), Bedrock())
}
