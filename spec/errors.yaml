# yaml-language-server: $schema=catalogue.schema.json
# The one source of every error. After a change, run `nox -s codegen`.
sdk: true
ranges:
  - {name: validation, start: 1000, summary: The input is wrong; sending it again cannot help.}
  - {name: credentials, start: 2000, summary: Someone must fix a key or a permission.}
  - {name: upstream, start: 3000, summary: Another system failed or refused.}
  - {name: limits, start: 4000, summary: A limit was reached.}
  - {name: your_code, start: 5000, summary: The program or its configuration must change.}
  - {name: control, start: 6000, summary: The work was stopped on purpose.}

errors:
  # The 15 errors that tools raise. Their numbers and messages are a wire format.
  - name: INVALID_INPUT
    number: 1001
    parent: ModuleError
    retryable: false
    summary: The input is not valid.
    factory: validation_error
  - name: MISSING_REQUIRED_FIELD
    number: 1002
    parent: ModuleError
    retryable: false
    summary: A required field is missing.
    fields: {field_name: str}
    message: Required field "{field_name}" is missing
    hint: Supply {field_name}.
    factory: missing_field
  - name: INVALID_FORMAT
    number: 1003
    parent: ModuleError
    retryable: false
    summary: A value has the wrong format.
  - name: MISSING_SECRET
    number: 2001
    parent: ModuleError
    retryable: false
    summary: A secret is not configured.
    fields: {secret_name: str}
    message: Required secret "{secret_name}" is not configured
    hint: Set the environment variable {secret_name}, or pass it in secrets=.
    factory: missing_secret
  - name: INVALID_SECRET
    number: 2002
    parent: ModuleError
    retryable: false
    summary: A configured secret was refused.
    fields: {secret_name: str, reason: "str?"}
    message: ['Secret "{secret_name}" is invalid: {reason}', 'Secret "{secret_name}" is invalid']
    hint: Replace the value of {secret_name}.
    factory: invalid_secret
  - name: UNAUTHORIZED
    number: 2003
    parent: ModuleError
    retryable: false
    summary: The caller may not do this.
  - name: API_ERROR
    number: 3001
    parent: ModuleError
    retryable: true
    side_effect_state: unknown
    summary: A service that the tool called answered with an error.
    factory: api_error
  - name: NETWORK_ERROR
    number: 3002
    parent: ModuleError
    retryable: true
    side_effect_state: unknown
    summary: A connection could not be made, or was lost.
    fields: {origin: "str?", detail: "str?"}
    message: ['The connection to {origin} failed: {detail}', A connection failed]
    hint: Check that {origin} is the right address and can be reached, through any proxy.
    factory: network_error
    factory_takes: message
  - name: TIMEOUT
    number: 3003
    code: timeout_error
    class: AgentTimeoutError
    parent: ModuleError
    retryable: true
    side_effect_state: unknown
    summary: An operation took too long.
    fields: {operation: str, seconds: "float?"}
    message: Operation "{operation}" timed out
    hint: ['Allow more than {seconds} seconds, or ask for less.', 'Allow more time, or ask for less.']
    factory: timeout
  - name: NOT_FOUND
    number: 3004
    parent: ModuleError
    retryable: false
    summary: The thing asked for does not exist.
    fields: {resource: str, identifier: "str?"}
    message: ['{resource} "{identifier}" not found', '{resource} not found']
    factory: not_found
  - name: RATE_LIMIT_EXCEEDED
    number: 4001
    code: rate_limit_error
    class: RateLimitError
    parent: ModuleError
    retryable: true
    summary: Too many requests in too short a time.
    fields: {retry_after: "float?"}
    message: Rate limit exceeded
    hint: ['Wait {retry_after} seconds, then try again.', 'Wait, then try again.']
    factory: rate_limit_error
  - name: QUOTA_EXCEEDED
    number: 4002
    parent: ModuleError
    retryable: false
    summary: A quota or credit is used up; a short wait will not help.
    fields: {quota_type: "str?"}
    message: ['{quota_type} quota exceeded', Quota exceeded]
    hint: Add credit or raise the limit on the account.
    factory: quota_exceeded
  - name: INTERNAL_ERROR
    number: 5001
    parent: ModuleError
    retryable: false
    side_effect_state: unknown
    summary: Code failed in a way it did not expect.
    fields: {where: "str?", error_type: "str?"}
    message: ['{where} raised {error_type}', Something failed unexpectedly]
    factory: internal_error
    factory_takes: message
  - name: NOT_IMPLEMENTED
    number: 5002
    class: FeatureNotImplementedError
    parent: ModuleError
    retryable: false
    summary: The feature does not exist yet.
    fields: {feature: str}
    message: Feature "{feature}" is not implemented
    factory: not_implemented
  - name: CONFIGURATION_ERROR
    number: 5003
    parent: ModuleError
    retryable: false
    summary: Something is set up wrongly.
    fields: {path: "str?", expected: "str?"}
    message: ['Option "{path}" is not valid', Something is set up wrongly]
    hint: It must be {expected}.
    factory: configuration_error
    factory_takes: message

  # Model calls. `detail` is the provider's own words, redacted.
  - name: MISSING_API_KEY
    number: 5102
    parent: ConfigurationError
    retryable: false
    side_effect_state: not_started
    summary: A provider needs a key, and none is set.
    fields: {provider: str, variable: str, key_page: str}
    message: There is no API key for {provider}
    hint: Set the environment variable {variable}, or pass api_key=. Make a key at {key_page}
  - name: INVALID_REQUEST
    number: 1101
    parent: AgentError
    retryable: false
    summary: The provider refused the request as malformed or unsupported.
    fields: {provider: "str?", detail: "str?"}
    message: ['{provider} refused the request: {detail}', The provider refused the request]
    hint: Change the option, tool or input that the provider names.
  - name: CONTEXT_LENGTH_EXCEEDED
    number: 1102
    parent: AgentError
    retryable: false
    summary: The conversation does not fit in the model's context window.
    fields: {provider: "str?", detail: "str?"}
    message: ['The request is too long for {provider}: {detail}', The request is too long for the model]
    hint: Send less (max_history_tokens=, max_tool_output=), or use a model with a larger window.
  - name: AUTHENTICATION_ERROR
    number: 2101
    parent: AgentError
    retryable: false
    summary: The provider did not accept the API key.
    fields: {provider: "str?", detail: "str?", variable: "str?", key_page: "str?"}
    message: ['{provider} did not accept the API key: {detail}', The provider did not accept the API key]
    hint:
      - Check {variable} or api_key=. Make a key at {key_page}
      - Check {variable} or api_key=.
      - Check the key passed as api_key=.
  - name: MODEL_ACCESS_DENIED
    number: 2102
    parent: AgentError
    retryable: false
    summary: The key is valid, but may not use this model or region.
    fields: {provider: "str?", detail: "str?"}
    message: ['{provider} denied access: {detail}', The provider denied access]
    hint: Enable the model for this key, project and region, or choose another model.
  - name: PROVIDER_ERROR
    number: 3101
    parent: AgentError
    retryable: true
    summary: The provider failed, or its reply was garbled or empty.
    fields: {provider: "str?", detail: "str?"}
    message: ['{provider} failed: {detail}', The provider failed]
    hint: Try again or add fallbacks=. If it lasts, check base_url= and the provider's status page.
  - name: OVERLOADED
    number: 3102
    parent: ProviderError
    retryable: true
    summary: The provider has no capacity just now.
    fields: {provider: "str?", detail: "str?"}
    message: ['{provider} is overloaded: {detail}', The provider is overloaded]
    hint: Try again shortly, or add fallbacks= from another vendor.
  - name: INCOMPLETE_STREAM
    number: 3103
    parent: ProviderError
    retryable: true
    summary: A stream ended without its closing signal, so the reply may be cut.
    fields: {provider: "str?", detail: "str?"}
    message: ['The stream from {provider} ended before the reply was complete', The stream ended before the reply was complete]
    hint: Discard the text received and try again, or use stream(..., restart=True).
  - name: CERTIFICATE_REJECTED
    number: 3106
    parent: NetworkError
    retryable: false
    side_effect_state: not_started
    summary: The server's TLS certificate is not trusted. Nothing was sent.
    fields: {origin: "str?", detail: "str?"}
    message: ['The certificate of {origin} was rejected: {detail}', A certificate was rejected]
    hint: Check the host name. For a private CA, set SSL_CERT_FILE to its certificate.
  - name: MODEL_NOT_FOUND
    number: 3104
    parent: AgentError
    retryable: false
    summary: The provider has no such model.
    fields: {provider: "str?", detail: "str?"}
    message: ['{provider} does not know this model: {detail}', The provider does not know this model]
    hint: Check the model id and base_url= against the provider's list of models.
  - name: CONTENT_FILTERED
    number: 3105
    parent: AgentError
    retryable: false
    summary: The provider's safety filter stopped the prompt or the reply, or the model refused.
    fields: {provider: "str?", detail: "str?"}
    message: ['{provider} filtered the content: {detail}', The provider filtered the content]
    hint: Reword the request.
  - name: OUTPUT_TRUNCATED
    number: 4101
    parent: AgentError
    retryable: false
    summary: The reply was cut at the token cap. None of its tool calls ran.
    message: The model's reply was cut at the token cap
    hint: Raise max_output_tokens=, or ask for less.
  - name: LIMIT_EXCEEDED
    number: 4102
    parent: AgentError
    retryable: false
    summary: A response, argument or result is larger or deeper than its stated limit.
    fields: {subject: str, limit: int, unit: str, option: "str?"}
    message: '{subject} is over the limit of {limit} {unit}'
    hint: ['Make it smaller, or raise {option}=.', Make it smaller.]

  # Runs.
  - name: MAX_TURNS
    number: 4201
    parent: AgentError
    retryable: false
    summary: The model was still calling tools at the last turn allowed.
    fields: {limit: int}
    message: The run had no answer after {limit} turns
    hint: Resume with a higher max_turns=, or check why the model keeps calling tools.
  - name: INVALID_CONFIG
    number: 5101
    class: RouterConfigError
    parent: ConfigurationError
    retryable: false
    side_effect_state: not_started
    summary: An option given to a router is malformed.
    fields: {path: str, expected: str}
    message: Option "{path}" is not valid
    hint: It must be {expected}.
  - name: ABORTED
    number: 6001
    class: AbortError
    parent: AgentError
    retryable: false
    summary: The caller cancelled.
    message: The call was cancelled
    hint: Check side_effect_state before starting again.
  - name: DEADLINE_EXCEEDED
    number: 6002
    parent: AgentTimeoutError
    retryable: true
    side_effect_state: unknown
    summary: The whole call ran past its timeout.
    fields: {operation: str, seconds: "float?"}
    message: ['The {operation} passed its deadline of {seconds} seconds', 'The {operation} passed its deadline']
    hint: Raise timeout=, and check side_effect_state before starting again.

  # Tool calls.
  - name: INVALID_TOOL_INPUT
    number: 1201
    parent: AgentError
    retryable: false
    summary: A tool's arguments do not match its schema. The tool did not run.
    fields: {tool_id: str, problems: str}
    attributes: [issues]
    message: "Invalid arguments for tool \"{tool_id}\":\n{problems}"
    hint: Correct these arguments and call the tool again.
  - name: TOOL_NOT_FOUND
    number: 1202
    parent: AgentError
    retryable: false
    summary: No tool in scope has this name.
    fields: {tool_id: str, nearest: "str?"}
    message: There is no tool "{tool_id}"
    hint: ['Did you mean "{nearest}"?', Use one of the tools on offer.]
  - name: TOOL_EXECUTION_ERROR
    number: 5201
    parent: AgentError
    retryable: false
    side_effect_state: unknown
    summary: A tool crashed, or failed while on_tool_error is "raise".
    fields: {tool_id: str, error_type: str, detail: "str?"}
    message: ['Tool "{tool_id}" failed with {error_type}: {detail}', 'Tool "{tool_id}" failed with {error_type}']
    hint: See __cause__. Raise a ModuleError for failures that the caller should read.
  - name: UNSUPPORTED_SCHEMA
    number: 5202
    parent: ConfigurationError
    retryable: false
    side_effect_state: not_started
    summary: A schema cannot be enforced here, or cannot be adapted for the provider.
    fields: {tool_id: str, reason: str}
    message: 'The schema of "{tool_id}" is not supported: {reason}'
    hint: Give it a self-contained JSON Schema whose root is an object.
  - name: OUTCOME_UNKNOWN
    number: 6101
    parent: AgentError
    retryable: false
    side_effect_state: unknown
    summary: A write may or may not have taken effect, so it is not sent again.
    fields: {tool_id: str, operation_id: str}
    message: A call of "{tool_id}" ({operation_id}) may have taken effect, so it is not run again
    hint: Check upstream what happened, then call reconcile("{operation_id}", state=...).

  # Stores.
  - name: STORE_UNAVAILABLE
    number: 3301
    parent: AgentError
    retryable: true
    summary: The store could not be read or written.
    fields: {detail: str}
    message: 'The store failed: {detail}'
    hint: Check the database's connection, disk space and permissions.
  - name: STORE_UNREADABLE
    number: 5301
    parent: AgentError
    retryable: false
    summary: The store holds a format that this release cannot read. Nothing in it was changed.
    fields: {detail: str}
    message: 'The store cannot be read: {detail}'
    hint: Check that it is a Surefoot store, and upgrade Surefoot if a newer release wrote it.
  - name: CAPACITY_EXCEEDED
    number: 4301
    parent: AgentError
    retryable: true
    summary: There was no room for the call, so it did not run.
    fields: {resource: str, remedy: str}
    message: No room in {resource}
    hint: Try again later, or {remedy}.
  - name: CLEANUP_FAILED
    number: 5302
    parent: AgentError
    retryable: false
    summary: Closing a client failed. Outcomes already returned still hold.
    fields: {resource: str}
    message: Could not close {resource}
    hint: See __cause__. Everything else was closed.
  - name: MISSING_EXTRA
    number: 5103
    parent: ConfigurationError
    retryable: false
    side_effect_state: not_started
    summary: A feature needs optional packages that are not installed.
    fields: {feature: str, extra: str}
    message: '{feature} needs the "{extra}" extra'
    hint: 'Install it with: pip install "surefoot[{extra}]"'

  # Governed calls.
  - name: NO_MATCH
    number: 1401
    parent: AgentError
    retryable: false
    summary: No tool in scope fits the request.
    message: No tool fits this request
    hint: Reword the request, or widen sources=.
  - name: NEEDS_INPUT
    number: 1402
    parent: AgentError
    retryable: false
    summary: A fact is missing, or the request is ambiguous.
    fields: {question: "str?", missing: "str?"}
    message: ['{question}', 'What is the value of {missing}?', 'Which single action should be taken?']
    hint: Ask, then call again with the answer in the request or in facts=.
  - name: STALE_TOOL
    number: 3401
    parent: AgentError
    retryable: false
    summary: The tool changed or went away after it was selected or approved. It did not run.
    fields: {tool_id: str}
    message: Tool "{tool_id}" has changed since it was selected or approved
    hint: Make the request again, so that it is checked against the tool as it is now.
  - name: CATALOGUE_STALE
    number: 3402
    parent: AgentError
    retryable: true
    summary: A source's list of tools is missing or expired, and could not be fetched.
    fields: {source: str, detail: "str?"}
    message: ['The tools of "{source}" could not be listed: {detail}', 'The tools of "{source}" could not be listed']
    hint: Check that the server starts and answers. Other sources still work.
  - name: ROUTER_OPERATION_FAILED
    number: 5401
    class: RouterOperationError
    parent: AgentError
    retryable: false
    summary: discover or select failed. Its `error` is the typed cause, whose code and number it takes.
    fields: {stage: str, detail: "str?"}
    attributes: [error]
    message: ['The router failed to {stage}: {detail}', 'The router failed to {stage}']
  - name: POLICY_DENIED
    number: 6401
    parent: AgentError
    retryable: false
    summary: The policy refused this exact action, or failed to decide.
    fields: {tool_id: str, reason: "str?"}
    message: ['The call of "{tool_id}" was denied: {reason}', 'The call of "{tool_id}" was denied, as the policy gave no decision']
    hint: Do not try to reach the same end another way.
  - name: APPROVAL_REQUIRED
    number: 6402
    parent: AgentError
    retryable: false
    summary: A call waits for the host's decision. Its `proposals` say which.
    fields: {tools: str}
    attributes: [proposals]
    message: Approval is needed to call {tools}
    hint: Call approve(id, by=) or reject(id, by=) for each proposal. Then resume an agent's run.
  - name: APPROVAL_REJECTED
    number: 6403
    parent: AgentError
    retryable: false
    summary: The host rejected the call. It did not run.
    fields: {tool_id: str, reason: "str?"}
    message: ['The call of "{tool_id}" was rejected: {reason}', 'The call of "{tool_id}" was rejected']
    hint: Do not try to reach the same end another way.
  - name: APPROVAL_EXPIRED
    number: 6404
    parent: AgentError
    retryable: false
    summary: The call was not approved and run within approval_ttl. It did not run.
    fields: {tool_id: str}
    message: The proposal to call "{tool_id}" has expired
    hint: Make the request again for a new proposal.
  - name: CONFLICT
    number: 6405
    parent: AgentError
    retryable: false
    summary: A key, run, session or operation is not in a state that allows this.
    fields: {subject: str, state: str, remedy: "str?"}
    message: '{subject} is {state}'
    hint: '{remedy}'
  - name: IN_PROGRESS
    number: 6406
    parent: AgentError
    retryable: true
    side_effect_state: unknown
    summary: The first call with this idempotency key or approval is still running.
    fields: {operation_id: str}
    message: Operation {operation_id} is still running
    hint: Repeat the same call later to get its outcome. It will not run twice.
  - name: ALREADY_COMPLETED
    number: 6407
    parent: AgentError
    retryable: false
    summary: A write whose outcome was unknown turned out to have taken effect, so it is not sent again.
    fields: {tool_id: str, operation_id: str}
    message: This call of "{tool_id}" already took effect ({operation_id}), so it was not run again
    hint: Treat it as done.
  - name: NEVER_STARTED
    number: 6408
    parent: AgentError
    retryable: true
    summary: The call was interrupted, and is known to have had no effect.
    fields: {tool_id: str}
    message: The call of "{tool_id}" was interrupted and had no effect
    hint: Call it again if it is still needed.

  # Output and budgets.
  - name: INVALID_OUTPUT
    number: 1301
    parent: AgentError
    retryable: true
    summary: The model's answer does not match output_type, after every repair allowed.
    fields: {problems: str}
    attributes: [issues]
    message: "The answer does not match the required format:\n{problems}"
    hint: Raise max_output_retries=, simplify output_type=, or use a stronger model.
  - name: BUDGET_EXCEEDED
    number: 4202
    parent: AgentError
    retryable: false
    summary: The run has used up its tokens or tool calls.
    fields: {option: str, limit: int, used: int}
    message: The run reached {option}={limit}, with {used} used
    hint: To go on, resume with a higher {option}=.
  - name: GUARDRAIL_BLOCKED
    number: 6201
    parent: AgentError
    retryable: false
    summary: A guardrail blocked the input or the output, or failed to decide.
    fields: {side: str, reason: "str?"}
    message: ['A guardrail blocked the {side}: {reason}', 'The {side} was blocked, as a guardrail gave no decision']
    hint: Change the {side}, or the guardrail.
  - name: WRONG_PRINCIPAL
    number: 2201
    parent: UnauthorizedError
    retryable: false
    side_effect_state: not_started
    summary: A session or run belongs to another principal.
    fields: {resource: str}
    message: This {resource} belongs to another principal
    hint: Pass the principal= that it was begun with.

  # MCP.
  - name: REMOTE_TOOL_ERROR
    number: 3201
    parent: ApiError
    retryable: false
    side_effect_state: unknown
    summary: An MCP server answered a call with an error that does not say whether the tool ran.
    fields: {tool_id: str}
    message: Tool "{tool_id}" failed on its server
    hint: Check on the server what took effect before calling it again.
  - name: INVALID_TOOL_RESULT
    number: 3202
    parent: ModuleError
    retryable: false
    side_effect_state: completed
    summary: A tool ran, but its result does not match the output schema that it published.
    fields: {tool_id: str, problems: str}
    message: "Tool \"{tool_id}\" ran, but its result does not match its output schema:\n{problems}"
    hint: Do not call it again for this. Its author must correct the result or the schema.
