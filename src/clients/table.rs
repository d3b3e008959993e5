//! The table of clients. tests/e2e/clients runs its entries against the real libraries.
//!
//! Order matters: the first rule that fits an error, or one of its causes, gives the meaning. An error that
//! no rule fits is a failure, and is retried.

use super::rule::Client;
use super::rule::Clue::{
    Any, Class, Code, CodeEnds, CodeStarts, Field, MessageHas, MessageIs, MessageStarts, Name, NameEnds,
};
use super::rule::Meaning::{
    Abort, BadCertificate, Bug, CallersTimeout, Conflict, ConnectTimeout, Grpc, Mistake, NotConnected,
    Status, Throttled, Timeout, Transport, Unknown,
};

/// These apply even to an error that shows an HTTP status.
pub(super) const DESPITE_STATUS: &[Client] = &[AWS];

/// These apply to an error that shows no status of 400 or more.
pub(super) const CLIENTS: &[Client] = &[
    SOCKETS,
    THIS_PROCESS,
    GRPC_JS,
    CONNECT,
    GRPC,
    REDIS,
    REDIS_OFFLINE,
    POSTGRES,
    PRISMA_ADAPTER,
    PRISMA,
    GIVING_UP,
    BAD_INPUT,
    MODEL_APIS,
    MODEL_INPUT,
    FETCH,
];

/// The names of the errors that are bugs in the work, unless a rule fits them.
pub(super) const BUGS: &[&str] = &["TypeError", "ReferenceError"];

/// The `User-Agent`s of clients whose every call is a POST, and that send it again by their own rule with no key.
pub(super) const RESENDING_AGENTS: &[&str] = &["OpenAI/JS", "Anthropic", "ai-sdk/", "connect-es/"];

/// How the `Idempotency-Key`s start that an SDK draws each time it is called.
pub(super) const KEYS_DRAWN_ANEW: &[&str] = &["stripe-node-retry-", "stainless-node-retry-"];

/// Most AWS services throttle with a 400, and S3 with a 503.
const AWS: Client = Client {
    marks: &[Field(&["$metadata"])],
    rules: &[
        (
            Name(&[
                "Throttling",
                "ThrottlingException",
                "ThrottledException",
                "RequestThrottled",
                "RequestThrottledException",
                "EC2ThrottledException",
                "TooManyRequestsException",
                "ProvisionedThroughputExceededException",
                "RequestLimitExceeded",
                "LimitExceededException",
                "BandwidthLimitExceeded",
                "SlowDown",
                "PriorRequestNotComplete",
                "TransactionInProgressException",
            ]),
            Throttled,
        ),
        (Name(&["RequestTimeout", "RequestTimeoutException"]), Status(408)),
    ],
};

/// What sockets and TLS report, under whichever client.
const SOCKETS: Client = Client {
    marks: &[],
    rules: &[
        (Code(&["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "ConnectionRefused"]), NotConnected),
        (MessageStarts(&["connect EHOSTUNREACH", "connect ENETUNREACH"]), NotConnected),
        (Code(&["UND_ERR_CONNECT_TIMEOUT"]), ConnectTimeout),
        (MessageStarts(&["connect ETIMEDOUT"]), ConnectTimeout),
        (
            CodeStarts(&[
                "CERT_",
                "ERR_TLS_CERT_",
                "DEPTH_ZERO_SELF_SIGNED_CERT",
                "SELF_SIGNED_CERT_IN_CHAIN",
                "UNABLE_TO_GET_ISSUER_CERT",
                "UNABLE_TO_VERIFY_LEAF_SIGNATURE",
                "INVALID_PURPOSE",
            ]),
            BadCertificate,
        ),
        // OpenSSL's codes do not tell a failed handshake from a connection that broke later.
        (
            MessageHas(&[
                "before secure TLS connection was established",
                ":wrong version number",
                ":packet length too long",
                ":unsupported protocol",
                "alert handshake failure",
                "alert protocol version",
                "unrecognized name:",
            ]),
            NotConnected,
        ),
        (
            Code(&[
                "ECONNRESET",
                "EPIPE",
                "EPROTO",
                "EHOSTUNREACH",
                "ENETUNREACH",
                "ENETDOWN",
                "UND_ERR_SOCKET",
            ]),
            Transport,
        ),
        (MessageStarts(&["read ETIMEDOUT", "write ETIMEDOUT"]), Timeout),
        // undici's error for a response that is not HTTP, which may have no code.
        (Name(&["HTTPParserError"]), Transport),
        (Code(&["EMFILE", "ENFILE"]), Bug),
    ],
};

/// Faults of this process, which a client may wrap as a network error.
const THIS_PROCESS: Client = Client {
    marks: &[],
    rules: &[
        // A file that cannot be read. The message of a Unix socket that is missing starts with "connect".
        (MessageStarts(&["ENOENT: ", "EACCES: ", "EISDIR: "]), Bug),
        (Name(&["NotReadableError"]), Bug),
        (MessageIs(&["Maximum call stack size exceeded"]), Bug),
    ],
};

/// The statuses that grpc-js makes up itself.
const GRPC_JS: Client = Client {
    marks: &[Field(&["metadata"]), Field(&["details"])],
    rules: &[
        (MessageStarts(&["4 DEADLINE_EXCEEDED: Deadline exceeded"]), CallersTimeout),
        (MessageStarts(&["1 CANCELLED: Cancelled on client", "1 CANCELLED: Cancelled by parent"]), Abort),
        (MessageStarts(&["1 CANCELLED: Call cancelled"]), Transport),
        (MessageStarts(&["13 INTERNAL: Request message serialization failure"]), Mistake),
        (
            MessageStarts(&["14 UNAVAILABLE: No connection established", "14 UNAVAILABLE: Name resolution"]),
            NotConnected,
        ),
    ],
};

/// The statuses that Connect makes up itself.
const CONNECT: Client = Client {
    marks: &[Name(&["ConnectError"])],
    rules: &[
        (
            MessageStarts(&[
                "[deadline_exceeded] the operation timed out",
                "[canceled] The operation was aborted due",
            ]),
            CallersTimeout,
        ),
        (MessageStarts(&["[canceled] http/2 stream closed"]), Transport),
        (Code(&["1"]), Abort),
        (MessageStarts(&["[internal] serialize "]), Mistake),
    ],
};

/// Both clients give a status the same fields.
const GRPC: Client = Client {
    marks: &[Field(&["metadata"]), Field(&["details"])],
    rules: &[
        (Code(&["1"]), Grpc(1)),
        (Code(&["2"]), Grpc(2)),
        (Code(&["3"]), Grpc(3)),
        (Code(&["4"]), Grpc(4)),
        (Code(&["5"]), Grpc(5)),
        (Code(&["6"]), Grpc(6)),
        (Code(&["7"]), Grpc(7)),
        (Code(&["8"]), Grpc(8)),
        (Code(&["9"]), Grpc(9)),
        (Code(&["10"]), Grpc(10)),
        (Code(&["11"]), Grpc(11)),
        (Code(&["12"]), Grpc(12)),
        (Code(&["13"]), Grpc(13)),
        (Code(&["14"]), Grpc(14)),
        (Code(&["15"]), Grpc(15)),
        (Code(&["16"]), Grpc(16)),
    ],
};

/// A server's error reply, in ioredis and in node-redis.
const REDIS: Client = Client {
    marks: &[Class(&["ReplyError", "ErrorReply"])],
    rules: &[
        (
            MessageStarts(&[
                "LOADING ",
                "BUSY ",
                "OOM ",
                "MISCONF ",
                "READONLY ",
                "MASTERDOWN ",
                "CLUSTERDOWN ",
                "TRYAGAIN ",
                "NOREPLICAS ",
                "ERR max number of clients",
            ]),
            Status(503),
        ),
        (MessageStarts(&["NOAUTH ", "WRONGPASS "]), Status(401)),
        (Any, Status(400)),
    ],
};

/// A command that ioredis or node-redis refused while it had no connection.
const REDIS_OFFLINE: Client = Client {
    marks: &[],
    rules: &[(MessageStarts(&["Stream isn't writeable", "The client is offline"]), NotConnected)],
};

/// By SQLSTATE, in pg and inside the errors of Prisma's adapter.
const POSTGRES: Client = Client {
    marks: &[Field(&["severity", "originalCode"]), Field(&["routine", "originalMessage"])],
    rules: &[
        // A serialization failure, a deadlock.
        (Code(&["40001", "40P01"]), Conflict),
        // Too many connections, starting up.
        (Code(&["53300", "57P03"]), NotConnected),
        // A statement's timeout.
        (Code(&["57014"]), Status(504)),
        // Connection, resources, shutdown, system, internal, and a write to a server that is now a replica.
        (CodeStarts(&["08", "53", "57", "58", "XX", "25006"]), Status(503)),
        (CodeStarts(&["28"]), Status(401)),
        (CodeStarts(&["0", "2", "3", "4", "5", "P0"]), Status(400)),
    ],
};

const PRISMA_ADAPTER: Client = Client {
    marks: &[Name(&["DriverAdapterError"])],
    rules: &[(MessageIs(&["DatabaseNotReachable"]), NotConnected)],
};

const PRISMA: Client = Client {
    marks: &[Field(&["clientVersion"])],
    rules: &[
        (Code(&["P1001"]), NotConnected),
        (Code(&["P2034"]), Conflict),
        // The pool's timeout, a transaction's, too many connections, and errors that are only passed on.
        (Code(&["P2024", "P2028", "P2037", "P2010", "P2036", "P2039"]), Unknown),
        (CodeStarts(&["P2"]), Status(400)),
        (Name(&["PrismaClientValidationError"]), Mistake),
    ],
};

/// A client's own time limits, and aborts. A timeout comes first, since most clients enforce one by an abort.
const GIVING_UP: Client = Client {
    marks: &[],
    rules: &[
        // got, and the AWS SDK.
        (
            MessageStarts(&[
                "Timeout awaiting 'lookup'",
                "Timeout awaiting 'connect'",
                "Timeout awaiting 'secureConnect'",
            ]),
            ConnectTimeout,
        ),
        (MessageHas(&["did not establish a connection with the server within"]), ConnectTimeout),
        (NameEnds(&["TimeoutError"]), CallersTimeout),
        (Code(&["ETIMEDOUT", "ESOCKETTIMEDOUT", "ECONNABORTED"]), CallersTimeout),
        (CodeEnds(&["_TIMEOUT"]), CallersTimeout),
        // openai, ioredis and pg.
        (MessageIs(&["Request timed out.", "Command timed out", "Query read timeout"]), CallersTimeout),
        (Class(&["AbortError", "APIUserAbortError"]), Abort),
        (Code(&["ABORT_ERR", "ERR_ABORTED", "ERR_CANCELED", "ABORTED", "UND_ERR_ABORTED"]), Abort),
        (MessageIs(&["Request was aborted."]), Abort),
    ],
};

const BAD_INPUT: Client = Client {
    marks: &[],
    rules: &[
        (
            CodeStarts(&[
                "ERR_INVALID_URL",
                "ERR_INVALID_ARG_",
                "ERR_INVALID_HTTP_TOKEN",
                "ERR_INVALID_CHAR",
                "ERR_INVALID_PROTOCOL",
                "ERR_HTTP_INVALID_HEADER_VALUE",
                "ERR_UNESCAPED_CHARACTERS",
                "ERR_SOCKET_BAD_PORT",
                "ERR_HTTP2_UNSUPPORTED_PROTOCOL",
                "ERR_HTTP2_INVALID_HEADER_VALUE",
                "ERR_HTTP2_INVALID_PSEUDOHEADER",
                "ERR_HTTP2_INVALID_CONNECTION_HEADERS",
                "ERR_HTTP2_HEADER_SINGLE_VALUE",
            ]),
            Mistake,
        ),
        // undici.
        (
            Code(&[
                "UND_ERR_INVALID_ARG",
                "UND_ERR_NOT_SUPPORTED",
                "UND_ERR_REQ_CONTENT_LENGTH_MISMATCH",
                "UND_ERR_CLOSED",
                "UND_ERR_DESTROYED",
            ]),
            Mistake,
        ),
        // axios and got.
        (
            Code(&[
                "ERR_BAD_REQUEST",
                "ERR_BAD_OPTION",
                "ERR_BAD_OPTION_VALUE",
                "ERR_UNSUPPORTED_PROTOCOL",
                "ERR_FR_MAX_BODY_LENGTH_EXCEEDED",
            ]),
            Mistake,
        ),
        // got's options, gaxios's URL, and a time limit that Node refuses.
        (
            MessageStarts(&[
                "Option '",
                "Unexpected option: ",
                "URL is required",
                "The value of \"timeout\" is out of range",
                "The value of \"delay\" is out of range",
            ]),
            Mistake,
        ),
        // fetch gives these no code.
        (
            MessageIs(&[
                "bad port",
                "unknown scheme",
                "unexpected redirect",
                "expected non-null body source",
            ]),
            Mistake,
        ),
        (
            MessageHas(&[
                "is an invalid header ",
                "must be a valid HTTP token",
                "is not a valid HTTP method",
                "HTTP method is unsupported",
                "method cannot have body",
                "method cannot be used with a body",
                "Cannot convert argument to a ByteString",
                "a URL that includes credentials",
            ]),
            Mistake,
        ),
        // node-fetch, Stripe, the AWS SDK, Anthropic and grpc-js.
        (
            MessageStarts(&[
                "node-fetch cannot load",
                "Stripe: ",
                "No value provided for input HTTP label",
                "Region is missing",
                "Could not resolve authentication method",
                "Metadata key \"",
                "Metadata string value \"",
            ]),
            Mistake,
        ),
        (Name(&["AI_InvalidPromptError", "AI_InvalidArgumentError", "AI_LoadAPIKeyError"]), Mistake),
    ],
};

/// openai and Anthropic. An error inside a stream has a type, but no status.
const MODEL_APIS: Client = Client {
    marks: &[],
    rules: &[
        (Code(&["overloaded_error"]), Status(529)),
        (Code(&["rate_limit_error", "rate_limit_exceeded"]), Status(429)),
        (Code(&["invalid_request_error", "context_length_exceeded"]), Status(400)),
    ],
};

/// These SDKs throw their base class for input that they refuse, but also for a stream that ends too soon.
const MODEL_INPUT: Client = Client {
    marks: &[Class(&["OpenAIError", "AnthropicError"])],
    rules: &[(
        MessageHas(&[
            "must be an integer",
            "must be a positive integer",
            "Streaming is required",
            "Missing credentials",
            "Path parameters result in",
        ]),
        Mistake,
    )],
};

/// fetch reports a network error as a `TypeError`, which only its message tells from a bug.
const FETCH: Client = Client {
    marks: &[],
    rules: &[
        (Code(&["ERR_NETWORK"]), Transport),
        (
            MessageStarts(&[
                "fetch failed",
                "terminated",
                "Failed to fetch",
                "network error",
                "NetworkError when",
                "Load failed",
                "Network request failed",
                "The Internet connection appears",
                "error sending request",
                "error reading a body",
            ]),
            Transport,
        ),
    ],
};
