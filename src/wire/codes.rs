//! The numbers that the client protocol gives to operations, errors and events.

/// Opcodes, which are also txn types.
pub mod op {
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const EXISTS: i32 = 3;
    pub const GET_DATA: i32 = 4;
    pub const SET_DATA: i32 = 5;
    pub const GET_ACL: i32 = 6;
    pub const SET_ACL: i32 = 7;
    pub const GET_CHILDREN: i32 = 8;
    pub const SYNC: i32 = 9;
    pub const PING: i32 = 11;
    pub const GET_CHILDREN2: i32 = 12;
    pub const CHECK: i32 = 13;
    pub const MULTI: i32 = 14;
    pub const CREATE2: i32 = 15;
    pub const RECONFIG: i32 = 16;
    pub const CHECK_WATCHES: i32 = 17;
    pub const REMOVE_WATCHES: i32 = 18;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const DELETE_CONTAINER: i32 = 20;
    pub const CREATE_TTL: i32 = 21;
    pub const MULTI_READ: i32 = 22;
    pub const AUTH: i32 = 100;
    pub const SET_WATCHES: i32 = 101;
    pub const SASL: i32 = 102;
    pub const GET_EPHEMERALS: i32 = 103;
    pub const GET_ALL_CHILDREN_NUMBER: i32 = 104;
    pub const SET_WATCHES2: i32 = 105;
    pub const ADD_WATCH: i32 = 106;
    pub const WHO_AM_I: i32 = 107;
    pub const CREATE_SESSION: i32 = -10;
    pub const CLOSE_SESSION: i32 = -11;
    pub const ERROR: i32 = -1;

    // ClickHouse Keeper's, which are no txn types.
    pub const FILTERED_LIST: i32 = 500;
    pub const CHECK_NOT_EXISTS: i32 = 501;
    pub const CREATE_IF_NOT_EXISTS: i32 = 502;
    pub const REMOVE_RECURSIVE: i32 = 503;
    pub const CHECK_STAT: i32 = 504;
    pub const TRY_REMOVE: i32 = 505;
    pub const LIST_WITH_STATS_AND_DATA: i32 = 506;
    pub const LIST_RECURSIVE: i32 = 507;

    // ringkeeper's own.
    /// Between members, a multi that may hold Keeper's operations.
    pub const KEEPER_MULTI: i32 = 0x524b_0000;
    /// As getACL, and then whether the znode is a container, and its TTL or 0.
    pub const DESCRIBE: i32 = 0x524b_0001;
    /// A four-letter word, in a session.
    pub const WORD: i32 = 0x524b_0002;
}

/// Xids that no request of the client's own numbering has.
pub mod xid {
    pub const EVENT: i32 = -1;
    pub const PING: i32 = -2;
    pub const AUTH: i32 = -4;
    /// Of the answer to [`super::op::WORD`], which later replies may overtake.
    pub const WORD: i32 = -9;
    /// The cxid of a txn that a server asks for in order to change nothing. A client cannot use it,
    /// since it would take the reply for an event.
    pub const NO_OP: i32 = EVENT;
}

/// An error as a reply carries it. The set is open, since a stored txn may hold any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub i32);

impl Code {
    pub const OK: Code = Code(0);
    pub const RUNTIME_INCONSISTENCY: Code = Code(-2);
    /// A client's own result for a request whose connection has ended.
    pub const CONNECTION_LOSS: Code = Code(-4);
    pub const MARSHALLING: Code = Code(-5);
    pub const UNIMPLEMENTED: Code = Code(-6);
    pub const BAD_ARGUMENTS: Code = Code(-8);
    pub const NEW_CONFIG_NO_QUORUM: Code = Code(-13);
    pub const NO_NODE: Code = Code(-101);
    pub const NO_AUTH: Code = Code(-102);
    pub const BAD_VERSION: Code = Code(-103);
    pub const NO_CHILDREN_FOR_EPHEMERALS: Code = Code(-108);
    pub const NODE_EXISTS: Code = Code(-110);
    pub const NOT_EMPTY: Code = Code(-111);
    pub const SESSION_EXPIRED: Code = Code(-112);
    pub const INVALID_ACL: Code = Code(-114);
    pub const AUTH_FAILED: Code = Code(-115);
    pub const SESSION_MOVED: Code = Code(-118);
    pub const NOT_READ_ONLY: Code = Code(-119);
    pub const EPHEMERAL_ON_LOCAL_SESSION: Code = Code(-120);
    pub const NO_WATCHER: Code = Code(-121);
    pub const RECONFIG_DISABLED: Code = Code(-123);
    pub const AUTH_REQUIRED: Code = Code(-124);
    pub const QUOTA_EXCEEDED: Code = Code(-125);
    pub const THROTTLED: Code = Code(-127);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Created = 1,
    Deleted = 2,
    DataChanged = 3,
    ChildrenChanged = 4,
}
