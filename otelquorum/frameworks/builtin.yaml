# The built-in rows of the framework table. A user's rows, under `frameworks:` in the settings, have
# the same form and come first. docs/frameworks/table.md describes each key.
#
# Order matters: single frameworks, then the conventions, then general rules for any other stack.

- name: LangChain and LangGraph
  rules:
    - {means: holds, event: exception, attributes: {exception.type: '.*(Graph|Node)Interrupt'}}
    - {means: holds, attributes: {error.type: '.*(Graph|Node)Interrupt'}}
    - {means: not_failed, event: exception, attributes: {exception.type: '.*ParentCommand'}}
    - {means: not_failed, attributes: {error.type: '.*ParentCommand'}}
    - {means: step, contains: {metadata: '"langgraph_checkpoint_ns": ?"(?P<name>[^"]+)'}}
    - {means: step, attributes: {/.+\.langgraph_checkpoint_ns/: '(?P<name>.+)'}}
  caller: /.+\.lc_agent_name/
  result_envelopes:
    - {has: {type: tool, data: .*}, only: true, value: data}
    - {has: {lc: '1', type: constructor, kwargs: .*}, value: kwargs}
    - {has: {tool_call_id: .*, content: .*}, value: content}

- name: LangChain's instrumentations
  scope: instrumentation.langchain
  internal_names: Prompt
  caller: {attribute: metadata, pattern: '"lc_agent_name": ?"([^"]+)'}
  call_id:
    - {attribute: metadata, pattern: '"lc_tool_call_id": ?"([^"]+)'}
    - traceloop.association.properties.lc_tool_call_id
  rules:
    - {means: resumes, contains: {input.value: '^\{"graph": .*"resume": (?!null)'}}
    - means: resumes
      contains: {traceloop.entity.input: '^\{"inputs": \{"graph": .*"resume": (?!null)'}
    - {means: restarts, attributes: {input.value: 'null'}}
    - {means: restarts, contains: {traceloop.entity.input: '^\{"inputs": null'}}
    - {means: begins, contains: {input.value: '^(?!__REDACTED__)', metadata: '^(?!.*langgraph_node)'}}
    - means: begins
      attributes: {traceloop.entity.input: .*}
      lacks: traceloop.association.properties.langgraph_node
    - {means: answers, contains: {/.*(metadata|invocation_parameters)/: 'ls_structured_output_format'}}
    - means: step_limit
      contains: {/output\.value|traceloop\.entity\.output/: '"output": ?"Agent stopped due to '}
    - means: step_limit
      span: .*ModelCallLimitMiddleware\.before_model.*
      contains: {/output\.value|traceloop\.entity\.output/: Model call limits exceeded}

- name: pydantic-ai
  scope: pydantic-ai
  result: [gen_ai.tool.call.result, tool_response, final_result]
  arguments: [gen_ai.tool.call.arguments, tool_arguments]
  output_messages: pydantic_ai.all_messages
  rules:
    - {means: holds, attributes: {pydantic_ai.tool.deferral.name: .*}}
    - means: begins
      attributes: {gen_ai.operation.name: invoke_agent}
      lacks: pydantic_ai.new_message_index
    # A cancelled model call ends with no error, and no response.
    - {means: failed, attributes: {gen_ai.operation.name: chat}, lacks: gen_ai.response.model}
    # Its output tool has no span, and it raises at its limits.
    - {means: answers, lacks: gen_ai.output.messages}
    - {means: answers, attributes: {gen_ai.output.messages: '(?!\[.*\]$).*'}}

- name: pydantic-ai, under any scope
  kinds:
    - {kind: agent, span: agent run, name: [gen_ai.agent.name, agent_name], lacks: gen_ai.operation.name}
    - {kind: tool, span: running tool, name: gen_ai.tool.name}
    - {kind: internal, span: running tools}
  rules:
    - means: pauses
      contains: {final_result: '^\{"calls": ?\[(\], ?"approvals": ?\[)?\{"tool_name"'}
    - means: resumes
      event: pydantic_ai.approval.decision
      attributes: {gen_ai.tool.name: .*}
      lacks: gen_ai.tool.name
    - means: child_declined
      event: pydantic_ai.approval.decision
      attributes: {gen_ai.tool.name: '(?P<name>.+)', pydantic_ai.approval.approved: 'false'}
  error_texts: ['Tool not executed - ', '.{0,4000}Fix the errors and try again\.$']

- name: OpenAI Agents
  scope: openinference.instrumentation.openai_agents
  kinds: {kind: internal, span: turn, attributes: {openinference.span.kind: CHAIN}}
  rules:
    # Its task and turn spans repeat the workflow's name, even inside a branch.
    - {means: nameless, attributes: {openinference.span.kind: CHAIN}}
    - {means: agent, span: '(?P<name>.+)', attributes: {openinference.span.kind: AGENT, agent.name: .*}}
    - {means: turn, span: turn|response|generation}
    - {means: never_retried, attributes: {tool.name: .*}}
    - {means: hands_off, span: 'handoff to (?P<name>.+)'}
    - {means: may_hold, attributes: {tool.name: .*, input.value: .*}, lacks: output.value}

- name: Google ADK
  rules:
    - {means: same_call, attributes: {gcp.vertex.agent.invocation_id: .*}}
    - means: holds
      contains: {gcp.vertex.agent.tool_response: '^\{"error": ?"This tool call requires confirmation'}
  thread: gcp.vertex.agent.invocation_id
  result: gcp.vertex.agent.tool_response
  arguments: gcp.vertex.agent.tool_call_args
  final_tools: [set_model_response, exit_loop, adk_request_\w+]

- name: Gemini's function results
  scope: [gcp.vertex.agent, google_gen, google_adk, vertexai]
  result_envelopes: {has: {result: .*}, only: true, value: result}

- name: Strands
  rules:
    - {means: pauses, event: gen_ai.choice, attributes: {finish_reason: interrupt}}
    - {means: failed, attributes: {strands.cancellation.type: .*}}

- name: Strands' conversations
  scope: strands
  first_call:
    - {event: gen_ai\.assistant\.message, attribute: content, pattern: &tool_use '"toolUseId": ?"([^"]+)'}
    - {event: gen_ai\.choice, attribute: message, pattern: *tool_use}

- name: Microsoft Agent Framework
  scope: agent_framework
  rules: {means: resumes, attributes: {message.type: '.*\.RESPONSE'}}

- name: smolagents
  scope: smolagents
  max_steps: [{attribute: input.value, pattern: '"max_steps": (\d+)'}, smolagents.max_steps]
  finish_reason: {attribute: output.value, pattern: "Choice\\(finish_reason='(\\w+)'"}
  rules:
    - {means: turn, span: Step \d+}
    - {means: needs_final_tool, attributes: {smolagents.max_steps: .*}}
    # It exports no span for an agent that raises, but the caller's step names that agent.
    - {means: child_failed, status: "team member '(?P<name>[^']+)'"}

- name: LlamaIndex
  scope: openinference.instrumentation.llama_index
  kinds:
    - {kind: agent, span: '\w*(Agent|Workflow)\.run'}
    - {kind: internal, span: '\w*Agent\.\w+|\w+\._prepare_\w+'}
  rules:
    # An agent's name is only in the content of its first step.
    - {means: kept, span: '.*(Agent|Workflow)\.run'}
    - means: names_parent
      span: '.*\.init_run'
      contains: {output.value: "current_agent_name='(?P<name>[^']+)'\\)$"}
  result_envelopes: {has: {raw_output: .*, is_error: .*}, value: raw_output}

- name: CrewAI
  scope: crewai
  kinds: {kind: agent, span: '(?P<name>.+)\.a?kickoff(_async)?', attributes: {crew_id: .*}}
  rules:
    # At its limit it forces an answer, which it leaves out of the task's messages.
    - means: step_limit
      attributes: {task_id: .*}
      contains:
        output.value: '"tool_call_id": "[^"]{0,200}", "name": "[^"]{0,200}"\}\], "'
        input.value: '^(?!.*result_as_answer=True)'
  result_envelopes: {has: {raw: .*, json_dict: .*}, value: raw}

- name: Claude Code
  scope: claude_code
  rules: {means: rejected, span: claude_code\.tool\.blocked_on_user, attributes: {decision: reject}}
  result: {event: tool\.output, attribute: output}

- name: Haystack
  scope: haystack
  kinds:
    - {kind: agent, attributes: {haystack.component.type: Agent}, name: haystack.component.name}
    - {kind: step, attributes: {haystack.component.name: .*}, name: haystack.component.name}
  internal_names: haystack\..*

- name: Semantic Kernel
  scope: [semantic_kernel, SemanticKernel]
  kinds: {kind: internal, span: AutoFunctionInvocationLoop}
  name_wrappers: \w+-(\w+)  # a plugin's name, then the function's

- name: DSPy
  scope: dspy
  internal_names: (Predict|ChainOfThought|\w+Adapter)\b.*|submit|finish
  rules: {means: never_retried, attributes: {openinference.span.kind: TOOL}}

- name: Genkit
  kinds: {kind: internal, attributes: {'genkit:type': util}}

- name: Vercel AI SDK
  kinds:
    - {kind: tool, attributes: {ai.operationId: ai\.toolCall}, name: ai.toolCall.name}
    - {kind: model, attributes: {ai.operationId: 'ai\.\w+\.do(Generate|Stream)'}}
    - kind: agent
      attributes: {ai.operationId: ai\.(generate|stream)(Text|Object)}
      name: ai.telemetry.functionId
  result: [ai.toolCall.result, ai.response.object, ai.response.text]
  arguments: ai.toolCall.args
  call_id: ai.toolCall.id
  caller: ai.telemetry.functionId
  first_call:
    - {attribute: ai.prompt, pattern: &tool_call '"toolCallId":"([^"]+)'}
    - {attribute: ai.response.toolCalls, pattern: *tool_call}
  input_messages: ai.prompt.messages
  output_messages: ai.response.toolCalls
  rules:
    - means: pauses
      attributes: {gen_ai.operation.name: invoke_agent, gen_ai.response.finish_reasons: 'tool[-_]calls?'}
      contains: {gen_ai.output.messages: '"tool_approval_request"'}
    # It runs a step's tools before it stops at a limit, so a call that did not run awaits someone.
    - {means: may_pause, attributes: {ai.response.finishReason: 'tool[-_]calls?'}}
    - means: resumes
      attributes: {gen_ai.operation.name: invoke_agent}
      contains: {gen_ai.input.messages: '"tool_approval_response"[^{]{0,2000}\]\}\]$'}
    - {means: resumes, contains: {ai.prompt: '"tool-approval-response"[^{]{0,2000}\]\}\]\}$'}}
    - {means: untraced_approvals, attributes: {ai.prompt: .*}}
  result_envelopes:
    - {has: {denied: 'true'}, only: true, failed: true}
    - {has: {denied: 'true', reason: .*}, only: true, failed: true}
    - {has: {type: text|json|content, value: .*}, only: true, value: value}
    - {has: {type: error-text|error-json|execution-denied}, failed: true}

- name: GenAI conventions
  kinds:
    - kind: agent
      attributes: {gen_ai.operation.name: invoke_agent}
      name: [gen_ai.agent.name, {span: invoke_agent (.+)}]
    - kind: agent
      attributes: {gen_ai.operation.name: invoke_workflow}
      name: [gen_ai.workflow.name, {span: invoke_workflow (.+)}]
    - kind: tool
      attributes: {gen_ai.operation.name: execute_tool}
      name: [gen_ai.tool.name, {span: '(?:execute_tool|tools/call) (.+)'}]
    - kind: step
      attributes: {gen_ai.operation.name: execute_task}
      name: [gen_ai.task.name, traceloop.entity.name, {span: execute_task (.+)}]
    - {kind: step, attributes: {gen_ai.operation.name: invoke_graph|invoke_swarm}}
    - {kind: model, attributes: {gen_ai.operation.name: chat|text_completion|generate_content}}
    - {kind: embedding, attributes: {gen_ai.operation.name: embeddings}}
    - {kind: other, attributes: {gen_ai.operation.name: create_agent|plan|retrieval}}
  result: [gen_ai.tool.call.result, {event: gen_ai\.choice, attribute: message}, gen_ai.completion]
  arguments:
    - gen_ai.tool.call.arguments
    - {event: gen_ai\.tool\.message, attribute: content}
    - gen_ai.prompt
  call_id: [gen_ai.tool.call.id, gen_ai.response.id]
  caller: gen_ai.agent.name
  model: gen_ai.request.model
  finish_reason: [gen_ai.response.finish_reasons, {event: gen_ai\.choice, attribute: finish_reason}]
  input_messages:
    - gen_ai.input.messages
    - {event: gen_ai\.client\.inference\.operation\.details, attribute: gen_ai.input.messages}
    - {event: 'gen_ai\.(user|assistant|tool)\.message'}
    - gen_ai.prompt
    - {event: gen_ai\.content\.prompt, attribute: gen_ai.prompt}
  output_messages:
    - gen_ai.output.messages
    - {event: gen_ai\.client\.inference\.operation\.details, attribute: gen_ai.output.messages}
    - {event: gen_ai\.choice}
    - gen_ai.completion
    - {event: gen_ai\.content\.completion, attribute: gen_ai.completion}

- name: MCP
  kinds:
    - kind: tool
      attributes: {mcp.method.name: tools/call}
      name: [gen_ai.tool.name, mcp.tool.name, {span: '.*?tools/call (.+)'}]
    - {kind: other, attributes: {mcp.method.name: .*}}
  rules:
    # A server gives no error status to a call that was the client's fault, only its JSON-RPC code.
    - means: failed
      attributes:
        mcp.method.name: tools/call
        /rpc\.((response\.)?status_code|jsonrpc\.error_code)/: '-?[1-9]\d*'
  internal_names: (MCP send )?(initialize|notifications/.+|\w+/list)
  name_wrappers: mcp__.+?__(.+)
  result_envelopes:
    - {has: {content: .*, isError: .*}, value: content}
    - {has: {content: .*, is_error: .*}, value: content}

- name: OpenInference
  kinds:
    - {kind: internal, span: Step \d+, attributes: {openinference.span.kind: CHAIN}}
    - kind: agent
      attributes: {openinference.span.kind: AGENT}
      name: [agent.name, task_name, {span: (.+)\.a?run}]
    - kind: step
      attributes: {openinference.span.kind: CHAIN}
      name: [graph.node.name, {span: '(.+)\.a?kickoff(?:_async)?'}]
    - {kind: tool, attributes: {openinference.span.kind: TOOL}, name: tool.name}
    - {kind: step, attributes: {openinference.span.kind: RETRIEVER|RERANKER|GUARDRAIL|EVALUATOR|DECISION}}
    - {kind: model, attributes: {openinference.span.kind: LLM}}
    - {kind: embedding, attributes: {openinference.span.kind: EMBEDDING}}
    - {kind: other, attributes: {openinference.span.kind: PROMPT}}
  result: output.value
  arguments: input.value
  call_id: [tool.id, tool_call.id]
  model: [llm.model_name, embedding.model_name]
  input_messages: [input.value, {flattened: llm.input_messages}]
  output_messages: [output.value, {flattened: llm.output_messages}]

- name: Traceloop
  kinds:
    - kind: agent
      attributes: {traceloop.span.kind: workflow|agent}
      name: &traceloop [traceloop.entity.name, {span: '(.+)\.(?:workflow|task|agent|tool)'}]
    - {kind: tool, attributes: {traceloop.span.kind: tool}, name: *traceloop}
    - {kind: step, attributes: {traceloop.span.kind: task}, name: *traceloop}
    - {kind: model, attributes: {llm.request.type: chat|completion}}
    - {kind: embedding, attributes: {llm.request.type: embedding}}
  result: traceloop.entity.output
  arguments: traceloop.entity.input
  caller: traceloop.workflow.name
  input_messages: {flattened: gen_ai.prompt}
  output_messages: {flattened: gen_ai.completion}
  result_envelopes:
    - {has: {outputs: .*, kwargs: .*}, only: true, value: outputs}
    - {has: {output: .*, kwargs: .*}, only: true, value: output}
  argument_envelopes: {has: {inputs: .*, tags: .*, kwargs: .*}, value: inputs}

- name: Langfuse
  kinds:
    - {kind: step, attributes: {langfuse.observation.type: span|retriever|evaluator|guardrail}}
  model: langfuse.observation.model.name
  rules: {means: failed, attributes: {langfuse.observation.level: ERROR}}

- name: General rules
  kinds:
    # An attribute that gives the kind, such as langfuse.observation.type or mlflow.spanType.
    - kind: tool
      attributes:
        &kind /(?i)(.*[._:])?((span|observation|entity|run)[._]?(kind|type)|subtype)/: '(?i)"?(mcp_)?(tool|function)(_call)?"?'
      name: [&tool_name '/(?i)(.*[._:])?tool[._]?name/', &undecorated {span: '(?i)(?:\w*(?:tool|agent|workflow|step|task|node)(?:[ _]run)?:? ''?)(.+?)''?'}]
    - kind: agent
      attributes: {*kind : '(?i)"?(agent|workflow|flow)(_run)?"?'}
      name: *undecorated
    - {kind: model, attributes: {*kind : '(?i)"?(llm|llm_request|generation|model|chat_model)"?'}}
    - {kind: embedding, attributes: {*kind : '(?i)"?embeddings?"?'}}
    - kind: step
      attributes: {*kind : '(?i)"?(chain|task|node|(workflow_)?step)"?'}
      name: *undecorated

    # A span name that gives the kind, with the name in an attribute.
    - kind: tool
      span: '(?i)(.*[._ :])?(tool|function)([._ ]?(call|use|run|invoke|invocation))?'
      attributes: {*tool_name : .*}
      name: *tool_name
    - kind: agent
      span: '(?i)(?!.*creat)(.*[._ :])?(agent[._ ](a?run|a?invoke|execute)|(run|invoke|execute)[._ ]agent)'
      name: /(?i)(.*[._:])?agent[._]?name/
    - {kind: agent, span: invoke_agent (?P<name>.+), name: gen_ai.agent.name}

    # A decorated name.
    - {kind: internal, span: '(?i)(\w+\.)*(agent[._ ])?(step|turn|iteration|cycle|round)([ ._#-]+\d+)?'}
    - kind: tool
      span: '(?i)(?:(?:execute|run|running|call|invoke)[_ ]tool|tools/call|tool[_ .]call|tool)[:. ] ?''?(?!(?:execut|call|invo[kc]|run)(?:e|ion|ation)?$)(?P<name>.+?)''?'
    - {kind: tool, span: '(?P<name>[\w-]+)\.tool'}
    - kind: agent
      span: '(?i)(?:(?:invoke|run)[_ ](?:agent|workflow)|(?:agent|workflow)(?:[_ ]run)?)[:. ] ?''?(?!(?:execut|call|invo[kc]|run)(?:e|ion|ation)?$)(?P<name>.+?)''?'
    - {kind: agent, span: '(?P<name>[\w-]+)\.(agent|workflow)'}
    - kind: step
      span: '(invoke_\w+|execute_(task|node|step)|executor\.process|workflow_step|(task|node|step):) (?P<name>.+)'
    - {kind: step, span: '(?P<name>[\w-]+)\.(task|step|node|a?run|a?invoke|execute)'}

    # What is left of the spans with an operation is a framework's own.
    - {kind: model, attributes: {gen_ai.operation.name: '(?i).*(chat|completion|generat|response|message).*'}}
    - {kind: internal, attributes: {gen_ai.operation.name: .*}}
    - {kind: model, attributes: {/gen_ai\.request\.model|llm\.model_name|llm\.\w+\.messages/: .*}}
    - {kind: model, span: '(?i)(.*[._ ])?(llm|llm[._ ](call|request)|(call|invoke)[._ ](llm|model))|llm:.+|raw_gen_ai_request'}

  result: /(?i)(.*[._:])?(span_?)?(outputs?|result|tool_response)/
  arguments: /(?i)(.*[._:])?(span_?)?(inputs?|arguments|args)/
  input_messages: /(?i)(.*[._:])?(span_?)?((input|prompt|request)([._]messages|s)?)|(llm\.\w+\.)?messages/
  output_messages: /(?i)(.*[._:])?(span_?)?(output|response|choice)([._]messages|s)?/
  call_id: /(?i)(.*[._:])?tool[._]?(call|use)[._]?id/
  subagent: /(.*[._:])?subagent[._](type|name)/
  model: [gen_ai.response.model, ai.model.id]
  finish_reason: /(?i)(.*[._:])?(finish|stop|exit|termination)[._]?reasons?/
  max_steps: /(?i)(.*[._:])?max[._]?(agent_)?(steps|turns|iterations)/
  steps_taken: /(?i)(.*[._:])?(steps_taken|step_count|num_turns)/
  thread:
    - {attribute: metadata, pattern: '"thread_id": "?([^",}]+)'}
    - traceloop.association.properties.thread_id
    - gen_ai.conversation.id
    - session.id
    # With no id, a conversation is known by its first tool call, which each later turn repeats.
    - {attribute: gen_ai.input.messages, pattern: &first_call '"type":"tool_call","id":"([^"]+)"'}
    - {attribute: gen_ai.output.messages, pattern: *first_call}

  rules:
    - means: failed
      attributes: {'/(?i)(.*(tool|call|step|task|agent)[._:])?(error|is_?error|failed)/': '(?i)true'}
    - means: failed
      attributes: {'/(?i)(.*(tool|call|step|task|agent)[._:])?(success|ok)/': '(?i)false'}
    - means: failed
      attributes: {'/(?i)(.*(tool|call|step|task|agent)[._:])?(status|state|outcome)/': '(?i)error|failed|failure'}
    - means: execution
      span: '(?i).*(tool|function)[._ ](execute|exec)|(.*[._ ])?execution|execute'
      lacks: [db.system, db.system.name]
    - means: step_limit
      attributes:
        ? /(?i).*((stopped_by|reached|hit)_max_(steps|turns|iterations)|max_(steps|turns|iterations)_(reached|exceeded))/
        : 'true'
    # A classifier asks for one token, and a forced tool call is a structured answer.
    - {means: finishes, attributes: {gen_ai.request.max_tokens: '1'}}
    - {means: brief, attributes: {gen_ai.request.max_tokens: '\d\d?'}}
    - means: answers
      contains: {/llm\.invocation_parameters|.*model\.parameters/: '"tool_choice": ?\{[^{}]{0,100}(\{[^{}]{0,20})?"name"'}

  name_wrappers:
    - (?:functions|default_api)\.(.+)
    - ([\w-]+)\.(?:_?a?(?:call|run|invoke|forward)|__call__|execute)
  internal_names:
    - __.*|Unnamed|unknown|Agent workflow|\(merged.*|[Ss]tep \d+|handoff to .*|final_answer
    - Runnable\w+(<.*)?|ChannelWrite.*|\w*PromptTemplate|\w*OutputParser|\w*(Agent|Workflow)\.\w+|\w+\._\w+
    - \w+Middleware\.\w+|llm:.+
  final_tools:
    - (?i)final_?(answer|result|output|response)\w*|structured_?output|finish|done|end_(conversation|call|turn)
    - (?i)(transfer|handoff)_(back_)?to_[\w-]+|task_complete|attempt_completion
  delegating_tools:
    - (?i)agent|task|sub_?agent|delegate\w*|delegate work to coworker
    - (?i)(run|call|invoke|use|ask|dispatch)_(sub_?)?agent
  subagent_arguments: [subagent_type, subagent_name, subagent, agent_type, agent_name, agent, agent_id, member_id, coworker]
  cut_off_reasons:
    - (?i)(\w+\.)?(length|model_length|max_(output_|completion_)?tokens|incomplete|model_context_window_exceeded|error)
    - (?i)(\w+\.)?(content[-_]filter(ed)?|guardrail_intervened|refusal|safety|recitation|blocklist|prohibited_content|spii)
    - (?i)(\w+\.)?(malformed_(function_call|tool_use|model_output)|unexpected_tool_call)
  step_limit_reasons:
    - (?i)(error_)?max(imum)?[-_ ](agent_)?(steps|turns|iterations?)\w*
    - (?i)(step|turn|iteration|recursion)s?_limit\w*|limit_(steps|turns|iterations|\w*tokens)|forced_\w+
  tool_call_reasons: (?i)(\w+\.)?(tool[-_](calls?|use)|function_call)
  step_limit_texts: (?i)((tool|model) call|step|turn|iteration)s? limits? (reached|exceeded)
  error_texts:
    - (?i)an error occurred (while|when) (running|executing|invoking|calling) (the )?(tool|function)
    - (?i)error (while |when )?(executing|running|calling|invoking) (the )?(tool|function)
    - (?i)failed to (invoke|execute|run|call) (the )?(tool|function)
    - (?i)(the )?(tool|function)( call| execution| use)? (failed(?! to (?!execute|run))|(was |has been )?(denied|rejected|cancell?ed|not approved))
    - (?i)(the )?user (denied|rejected|declined|cancell?ed) (the |this )?(tool|function)
    - (?i)unknown tool\b|<tool_use_error>|(tool|function) \S+ (was )?not found
    - (?i)the user doesn.t want to (proceed with|take) this
  argument_envelopes:
    - {has: {args: '\[\]', kwargs: .*}, value: kwargs}
    - {has: {kwargs: .*}, only: true, value: kwargs}
