"""All the English that the investigator reads. Any other word in a question is unread.

Add a word only if it cannot change what a question asks for, or if a tool acts on it. An unread
word costs a refusal, but a word that is read and then ignored costs a wrong answer.
"""

import re

# Each term with the words that mean it. Where two match at one place, the first wins.
TERMS = {
    # No tool answers these, although their words are known
    "unanswerable": r"(how many|number of) (services|databases|queues|agents|tools|models)"
    r"|(which|what) (users|customers|data)|who (changed|broke)|what (is|s) normal"
    r"|messages (are |were )?(in|on|waiting)|(on|i|we|you) call",
    "hypothetical": r"will|would|if|should",
    # Questions about a fault
    "why": r"why|how come|(root )?caus(e[sd]?|ing)|investigate|diagnose|wrong|going on|broke"
    r"|happen(ed|ing)|(up|matter) with|changed",
    "blame": r"responsible|blame|culprit|at fault|source of|behind the|reason|explain",
    "symptom": r"down|dead|broken|stuck|stall(ed|ing)|silent|quiet|idle|stop(s|ped)?|crash\w*"
    r"|unreachable|unavailable|unhealthy|degraded|lag(ging)?|(falling )?behind|backlog|high"
    r"|(back|pil|go)(ing|ed) up|tim(e|ed|ing) out|spik\w+|drop(ping|ped)?|losing|nothing|affected"
    r"|outages?|incidents?|problems?|issues?|trouble|faults?|recover(ed)?",
    "well": r"up|healthy|health|ok(ay)?|fine|alive|working|doing|running|normal|status of",
    "context": r"how long (has|have|was|were)|when|start(ed)?|began|begin|end(ed)?|earlier|again"
    r"|suddenly|keeps?|users|customers|seeing|everything|system|site|pipeline"
    r"|data|reach\w*|arriv\w+|respond\w*|processing|receiving|went|going|likely"
    r"|impact|blast radius",
    "not": r"not|no|never",
    # Sources
    "runbook": r"runbooks?|playbooks?|docs|documentation",
    "panel": r"panels?|dashboards?",
    "logs": r"logs?( entries)?|logg(ed|ing)|lines?",
    "traces": r"traces?",
    "spans": r"spans?",
    "runs": r"(agent )?(runs?|workflows?)|verdicts?",
    "metric": r"metrics?|value|usage|using",
    # Measures and filters
    "failed_share": r"(error|failure) (rate|ratio|percentage)",
    "share": r"share|fraction|percent(age)?|proportion",
    "rate": r"rate|(a|per|each) sec(ond)?|throughput|rps|qps",
    "count": r"how (many|often)|count|number of|total|volume",
    "p50": r"p50|50th( percentile)?|median",
    "p90": r"p90|90th( percentile)?",
    "p95": r"p95|95th( percentile)?",
    "p99": r"p99|99th( percentile)?",
    "mean": r"average|avg|mean",
    "latency": r"latency|how (long|slow|fast)|response times?",
    "take": r"takes?|taking|took",
    "slowest": r"slowest",
    "slow": r"slow(er|ly|ness)?",
    "errors": r"errors?|exceptions?|failures?",
    "failing": r"fail(s|ed|ing)?|erroring",
    "warnings": r"warn(ings?)?",
    "4xx": r"4xxs?( status)?",
    "5xx": r"5xxs?( status)?",
    "requests": r"requests?|call(s|ed|ing)?|messages?|quer(y|ies)|inserts?|traffic",
    "sends": r"sen(ds?|t|ding)|publish\w*|produce[sd]?|ma[dk]es?",
    "edges": r"callers?|feeds?|depend\w*|talks?|upstream|downstream|consum(es?|ing|ers?)|uses",
    "show": r"show|list|find|(what|which)(?= (errors|exceptions|logs|lines|traces|spans|runs))",
    "which": r"which|who|what services?",
    "most": r"most|highest|busiest|noisiest",
    "newest": r"latest|recent|newest|last|tail",
    "search": r"search|grep|contain(s|ing)?|mention(s|ing)?|matching|appears?",
    # Nodes by kind
    "database": r"databases?|db",
    "queue": r"queues?|topics?",
    "model": r"models?|llm",
    "agent": r"agents?",
    "tool": r"tools?",
}
FILLER = (
    "a an the this that there it its s of in on at for to from by with into between over during "
    "along and or is are was were be been being has have had having do does did can you i we me "
    "my our us please tell give get gets getting got go what whats how much any anything "
    "something all each every per so right now currently current recently still just service "
    "services edge edges say says shows recommend write wrote emit emitted handle handled "
    "handling serve served receive received return returned returning throw throwing answered "
    "about gone "
)
_PATTERNS = {term: re.compile(rf"(?:{each})(?= |$)") for term, each in TERMS.items()}
_PATTERNS[""] = re.compile(rf"(?:{'|'.join(FILLER.split())})(?= |$)")


def first_term(text: str) -> tuple[str, str] | None:
    """Returns the term that the text starts with, and its words. The term of filler is empty."""
    matches = ((term, pattern.match(text)) for term, pattern in _PATTERNS.items())
    return next(((term, found[0]) for term, found in matches if found), None)
