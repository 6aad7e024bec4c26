"""The blocks of the Messages API, and their fields."""

SERVER_RESULTS = tuple(
    f"{tool}_tool_result"
    for tool in (
        *("web_search", "web_fetch", "code_execution", "bash_code_execution", "text_editor_code_execution"),
        *("tool_search", "mcp", "advisor"),
    )
)
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
THINKING = ("thinking", "redacted_thinking")
UNMARKABLE = (*THINKING, "fallback", "mcp_tool_listing")

# The required fields and the optional ones. None: the fields are not documented, and any will do.
FIELDS = {
    "text": ("text", "citations"),
    "image": ("source", "transformations"),
    "document": ("source", "title context citations"),
    "search_result": ("source title content", "citations"),
    "tool_result": ("tool_use_id", "content is_error status toolset_name"),
    "container_upload": ("file_id", ""),
    "thinking": ("thinking signature", ""),
    "redacted_thinking": ("data", ""),
    "tool_use": ("id name input", "caller toolset_name"),
    "server_tool_use": ("id name input", "caller"),
    "mcp_tool_use": ("id name input server_name", ""),
    **dict.fromkeys(SERVER_RESULTS, ("tool_use_id content", "caller is_error")),
    "tool_reference": ("tool_name", ""),
    **dict.fromkeys(("mcp_tool_listing", "compaction", "fallback", "browser_state", "connector_text")),
    **dict.fromkeys(("tool_addition", "tool_removal", "mid_conv_system")),
}
_ATTACHMENTS = ("image", "document", "search_result")
PLACES = {
    "user": {"text", *_ATTACHMENTS, "tool_result", "container_upload", "mid_conv_system"},
    "assistant": {
        *("text", "tool_use", "mcp_tool_listing", "compaction", "fallback", "connector_text"),
        *(THINKING + SERVER_CALLS + SERVER_RESULTS),
    },
    "system": {"text", "tool_addition", "tool_removal"},
    "tool": {"text", *_ATTACHMENTS, "tool_reference", "browser_state"},
}
SOURCES = {
    "base64": {"media_type", "data"},
    "text": {"media_type", "data"},
    "url": {"url"},
    "file": {"file_id"},
    "content": {"content"},
}
