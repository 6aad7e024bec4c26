"""Every repair, in the order in which it runs. One pass suffices, because of that order."""

from fairlead.sanitizers.rules import (
    attachments,
    cache_marks,
    calls,
    foreign,
    images,
    pairing,
    reasoning,
    refused,
    respellings,
    roles,
    server_tools,
    text,
    tools,
)
from fairlead.sanitizers.rules.rule import Rule, history_rule

PART_RULES = (
    foreign.foreign_key,
    refused.refused_field,
    reasoning.refused_signature,
    foreign.foreign_reasoning,
    reasoning.unsigned_thinking,
    reasoning.reasoning_item_shape,
    # What cannot be sent is replaced before anything is spent on converting it.
    attachments.text_file,
    attachments.text_only_model,
    attachments.pdf_as_text,
    attachments.unusable_attachment,
    images.corrupt_image,
    images.verify_images,
    images.convert_image,
    respellings.plain_images,
    images.animated_gif,
    attachments.broken_pdf,
    attachments.encrypted_pdf,
    attachments.long_pdf,
    # The provider refused what we sent, so this comes after every conversion.
    refused.refused_block,
    attachments.media_label,
    text.empty_part,
    text.blank_text,
    text.whitespace_text,
    foreign.foreign_part,
    foreign.foreign_tool_block,
    server_tools.server_tool_id,
    server_tools.sealed_search_results,
    calls.tool_id,
    calls.plain_tool_ids,
    calls.nine_character_ids,
    respellings.untyped_call,
    calls.tool_name,
    calls.tool_arguments,
    calls.json_arguments,
    calls.long_arguments,
    calls.result_refs,
    calls.result_shape,
    calls.result_status,
    text.empty_error_result,
    respellings.empty_result,
    respellings.string_output,
    cache_marks.nested_cache_mark,
    text.special_characters,
    text.long_text,
)

MESSAGE_RULES = (
    foreign.foreign_message,
    refused.refused_message_field,
    roles.unknown_role,
    roles.developer_role,
    roles.untyped_reply,
    respellings.untyped_message,
    respellings.null_fields,
    respellings.null_content,
    respellings.empty_content,
    respellings.absent_content,
    respellings.string_content,
    respellings.string_item,
    respellings.complete_reply,
    respellings.message_name,
    reasoning.item_id,
    reasoning.stale_item_id,
    text.empty_message,
    text.empty_reply,
    attachments.text_beside_media,
    reasoning.missing_signature,
    reasoning.missing_reasoning_content,
    respellings.list_content,
    cache_marks.cache_mark_on_thinking,
)


HISTORY_RULES = (
    reasoning.repeated_item,
    reasoning.stale_compaction_trigger,
    text.blank_system_text,
    reasoning.refused_reasoning,
    reasoning.unstored_reasoning,
    reasoning.plain_reasoning,
    server_tools.missing_tool_reference,
    respellings.stale_comparison,
    pairing.missing_call_id,
    pairing.result_without_id,
    # Ids are made distinct, then results with no place go, then the rest move, then the gaps are filled.
    calls.repeated_tool_id,
    pairing.duplicate_result,
    pairing.orphan_result,
    pairing.result_order,
    pairing.unanswered_call,
    pairing.result_name,
    respellings.named_results,
    respellings.no_call_ids,
    calls.result_toolset,
    images.many_images,
    attachments.misplaced_media,
    attachments.document_name,
    roles.system_placement,
    roles.no_system_messages,
    server_tools.unpaired_server_tool,
    reasoning.lone_reasoning,
    reasoning.trailing_thinking,
    respellings.reply_id,
    history_rule(
        on_refusal=r"(oneOf|anyOf|allOf).{0,40}at the top level",
        errors=(
            "input_schema does not support oneOf, allOf, or anyOf at the top level",
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
        ),
    )(tools.schema_root_union),
    history_rule(
        dialects=("anthropic", "bedrock", "chat", "responses"),
        on_refusal=r"schema is invalid|invalid schema|\bnullable\b|input_schema\.type|inputSchema\.json\.type",
        errors=(
            "JSON schema is invalid. It must match JSON Schema draft 2020-12",
            "Invalid schema for function 'x': In context=('properties', 'rows'), array schema missing items.",
        ),
    )(tools.schema_keywords),
    history_rule(
        on_refusal=r"additionalProperties.{0,60}false",
        errors=("'additionalProperties' is required to be supplied and to be false.",),
    )(tools.strict_schema),
    history_rule(
        dialects=("gemini",),
        on_refusal=r"function_declarations\[\d+\]\.parameters",
        errors=(
            "Invalid JSON payload received. Unknown name \"additionalProperties\" at 'tools[0].function_declarations[0].parameters'",
        ),
    )(tools.json_schema_field),
    history_rule(
        dialects=("bedrock",),
        errors=(
            "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
            "Value at 'toolConfig.tools' failed to satisfy constraint",
        ),
    )(tools.missing_tool_config),
    history_rule(
        dialects=("bedrock",),
        errors=(
            "toolSpec.description' failed to satisfy constraint: Member must have length greater than or equal to 1",
        ),
    )(tools.empty_description),
    history_rule(
        on_refusal=r"tool names must be unique|duplicate function|already defined at toolConfig",
        group="spelling",
        errors=(
            "Tool names must be unique.",
            "Duplicate function declaration found",
        ),
    )(tools.repeated_tool),
)

# A cut can part a late result from its call, or leave a system message out of place.
RULES_AFTER_A_SHRINK = (pairing.orphan_result, server_tools.unpaired_server_tool, roles.system_placement)

# These judge the request as it will be sent, so they run after the ladder.
FINAL_RULES = (
    roles.calls_as_text,
    roles.no_system_role,
    roles.call_follows_user,
    roles.opening_turn,
    roles.reply_after_results,
    roles.turn_opens_with_thinking,
    roles.alternate_roles,
    respellings.calls_apart,
    respellings.one_call_at_a_time,
    roles.prefill_whitespace,
    roles.no_prefill,
    reasoning.missing_reasoning,
    cache_marks.top_level_cache_mark,
    cache_marks.plain_cache_marks,
    cache_marks.cache_mark_count,
    cache_marks.cache_mark_order,
)

# It works on bytes, before the request can be read, so it is no rule of the three kinds.
LONE_SURROGATE = "lone-surrogate"
SURROGATE_RULE = Rule(
    name=LONE_SURROGATE,
    summary="Replaces half of a character, which a tool leaves when it cuts its output, with U+FFFD.",
    errors=("The request body is not valid JSON: no low surrogate in string",),
)

RULES: tuple[Rule, ...] = (*PART_RULES, *MESSAGE_RULES, *HISTORY_RULES, *FINAL_RULES)
RULE_NAMES = (LONE_SURROGATE, *(rule.name for rule in RULES))
