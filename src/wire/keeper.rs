//! ClickHouse Keeper's additions to the client protocol: its feature flags and its requests.

use super::codes::{Code, op};
use super::jute::{DecodeError, Decoded, Reader};
use super::records::Stat;
use super::request::{self, Create, Read, Write};

pub const FLAGS_PATH: &str = "/keeper/feature_flags";
pub const API_VERSION_PATH: &str = "/keeper/api_version";
const REQUEST_SIZE_PATH: &str = "/keeper/max_request_size";
/// Keeper lacks it. It says that the server has ringkeeper's own opcodes.
pub const RINGKEEPER_PATH: &str = "/keeper/ringkeeper";

/// ClickHouse takes no lower limit on a request but 0, which is none.
const REQUEST_BYTES_MIN: u32 = 1024;
const STAT_FIELD_BYTES: [usize; 11] = [8, 8, 8, 8, 4, 4, 4, 8, 4, 4, 8];
const STAT_BYTES: usize = 68;

/// In the order of their bits.
const FLAGS: [(&str, Needs); 15] = [
    ("filtered_list", Needs::Nothing),
    ("multi_read", Needs::Nothing),
    ("check_not_exists", Needs::Writes),
    ("create_if_not_exists", Needs::Writes),
    ("remove_recursive", Needs::Writes),
    ("multi_watches", Needs::Nothing),
    ("check_stat", Needs::Writes),
    ("persistent_watches", Needs::Nothing),
    ("create_with_stats", Needs::Writes),
    ("try_remove", Needs::Writes),
    ("list_with_stat_and_data", Needs::Nothing),
    ("get_children_recursive", Needs::Nothing),
    ("create_ttl", Needs::Ttl),
    ("create_container", Needs::Writes),
    ("max_request_size", Needs::Nothing),
];

#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Writes,
    Ttl,
}

/// What a server promises a connection, for as long as that lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// Whether the leader can prepare Keeper's writes.
    pub has_writes: bool,
    pub has_ttl: bool,
    pub request_bytes_max: u32,
}

impl Offer {
    pub fn flags(self) -> impl Iterator<Item = (&'static str, bool)> {
        FLAGS.into_iter().map(move |(name, needs)| match needs {
            Needs::Nothing => (name, true),
            Needs::Writes => (name, self.has_writes),
            Needs::Ttl => (name, self.has_writes && self.has_ttl),
        })
    }

    /// What clients from before the flags ask for.
    pub fn api_version(self) -> u8 {
        if self.has_writes { 3 } else { 2 }
    }

    /// The data of a znode that tells of the offer, and is in no tree.
    pub fn data_at(self, path: &[u8]) -> Option<Vec<u8>> {
        Some(match str::from_utf8(path).ok()? {
            FLAGS_PATH => {
                let mut bits = vec![0; FLAGS.len().div_ceil(8)];
                for (at, (_, is_on)) in self.flags().enumerate() {
                    bits[at / 8] |= u8::from(is_on) << (7 - at % 8);
                }
                bits
            }
            API_VERSION_PATH => self.api_version().to_string().into(),
            REQUEST_SIZE_PATH => self
                .request_bytes_max
                .max(REQUEST_BYTES_MIN)
                .to_string()
                .into(),
            RINGKEEPER_PATH => b"1".into(),
            _ => return None,
        })
    }
}

/// `bits` is the data at [`FLAGS_PATH`].
pub fn has_flag(bits: &[u8], name: &str) -> bool {
    let at = FLAGS
        .iter()
        .position(|it| it.0 == name)
        .expect("it is a flag's name");
    bits.get(at / 8)
        .is_some_and(|byte| byte & 0x80 >> (at % 8) != 0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeeperWrite<'a> {
    CreateIfAbsent(Create<'a>),
    TryDelete {
        path: &'a [u8],
        version: i32,
    },
    /// The limit counts the top too.
    DeleteAll {
        path: &'a [u8],
        limit: u32,
    },
    Check(Check<'a>),
}

impl<'a> KeeperWrite<'a> {
    /// Also any write that ZooKeeper takes in a multi.
    pub fn decode(code: i32, input: &mut Reader<'a>) -> Decoded<Write<'a>> {
        Ok(Write::Keeper(match code {
            op::CREATE_IF_NOT_EXISTS => match Write::decode_in_multi(op::CREATE, input)? {
                Write::Create(create) => KeeperWrite::CreateIfAbsent(create),
                _ => unreachable!("it was decoded as a create"),
            },
            op::TRY_REMOVE => KeeperWrite::TryDelete {
                path: input.bytes()?,
                version: input.int()?,
            },
            op::REMOVE_RECURSIVE => KeeperWrite::DeleteAll {
                path: input.bytes()?,
                limit: input.u32()?,
            },
            op::CHECK_NOT_EXISTS | op::CHECK_STAT => {
                KeeperWrite::Check(Check::decode(code, input)?)
            }
            _ => return Write::decode_in_multi(code, input),
        }))
    }

    pub fn path(&self) -> Option<&'a [u8]> {
        match *self {
            KeeperWrite::CreateIfAbsent(create) => create.path,
            KeeperWrite::TryDelete { path, .. }
            | KeeperWrite::DeleteAll { path, .. }
            | KeeperWrite::Check(Check { path, .. }) => Some(path),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check<'a> {
    pub path: &'a [u8],
    version: i32,
    wants: Wants<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wants<'a> {
    Present,
    Absent,
    /// Encoded. A field of -1 matches any.
    Stat(&'a [u8]),
}

impl<'a> Check<'a> {
    fn decode(code: i32, input: &mut Reader<'a>) -> Decoded<Self> {
        Ok(Check {
            path: input.bytes()?,
            version: input.int()?,
            wants: match code {
                op::CHECK_NOT_EXISTS => Wants::Absent,
                op::CHECK_STAT => Wants::Stat(input.take(STAT_BYTES)?),
                _ => Wants::Present,
            },
        })
    }

    /// `found` is the znode's Stat, or the error that a read of it gets.
    pub fn judge(&self, found: Result<Stat, Code>) -> Result<(), Code> {
        let has_version = found.map(|it| self.version == -1 || self.version == it.version);
        match (self.wants, has_version) {
            (Wants::Absent, Ok(true)) => Err(Code::NODE_EXISTS),
            (Wants::Absent, Ok(false) | Err(Code::NO_NODE)) | (Wants::Present, Ok(true)) => Ok(()),
            (Wants::Stat(wanted), Ok(true)) if matches_stat(wanted, found?) => Ok(()),
            (_, Ok(_)) => Err(Code::BAD_VERSION),
            (_, Err(code)) => Err(code),
        }
    }
}

fn matches_stat(wanted: &[u8], stat: Stat) -> bool {
    let mut actual = Vec::with_capacity(STAT_BYTES);
    stat.encode(&mut actual);
    let mut end = 0;
    STAT_FIELD_BYTES.into_iter().all(|len| {
        end += len;
        let field = end - len..end;
        wanted[field.clone()] == actual[field.clone()] || wanted[field].iter().all(|&it| it == 0xff)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeeperRead<'a> {
    Check(Check<'a>),
    Children {
        path: &'a [u8],
        watch: bool,
        form: ListForm,
    },
    Descendants {
        path: &'a [u8],
        limit: u32,
    },
    Describe(&'a [u8]),
    /// Still encoded; see [`decode_multi_read`].
    Multi(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListForm {
    /// If set, only the children that are ephemeral, or only the others.
    pub is_ephemeral: Option<bool>,
    /// If set, the reply has two more lists: of Stats and of data, each empty unless it is asked for.
    pub details: Option<[bool; 2]>,
}

impl<'a> KeeperRead<'a> {
    /// Also any read that ZooKeeper has.
    pub fn decode(code: i32, input: &mut Reader<'a>) -> Decoded<Read<'a>> {
        Ok(Read::Keeper(match code {
            op::CHECK | op::CHECK_NOT_EXISTS | op::CHECK_STAT => {
                KeeperRead::Check(Check::decode(code, input)?)
            }
            op::FILTERED_LIST | op::LIST_WITH_STATS_AND_DATA => {
                let (path, watch) = (input.bytes()?, input.bool()?);
                let is_ephemeral = match input.array()? {
                    [0] => None,
                    [kind @ (1 | 2)] => Some(kind == 2),
                    _ => return Err(DecodeError::Invalid("kind of children")),
                };
                let details = match code {
                    op::FILTERED_LIST => None,
                    _ => Some([input.bool()?, input.bool()?]),
                };
                if is_ephemeral.is_none() && details.is_none() {
                    let with_stat = true;
                    return Ok(Read::GetChildren {
                        path,
                        watch,
                        with_stat,
                    });
                }
                let form = ListForm {
                    is_ephemeral,
                    details,
                };
                KeeperRead::Children { path, watch, form }
            }
            op::LIST_RECURSIVE => KeeperRead::Descendants {
                path: input.bytes()?,
                limit: input.u32()?,
            },
            op::DESCRIBE => KeeperRead::Describe(input.bytes()?),
            op::MULTI_READ => KeeperRead::Multi(input.rest()),
            _ => return Read::decode(code, input),
        }))
    }
}

/// Each with its opcode.
pub fn decode_multi_read(body: &[u8]) -> Decoded<Vec<(i32, Read<'_>)>> {
    request::decode_multi(body, |code, input| match code {
        op::EXISTS
        | op::GET_DATA
        | op::GET_CHILDREN
        | op::GET_CHILDREN2
        | op::FILTERED_LIST
        | op::LIST_WITH_STATS_AND_DATA
        | op::LIST_RECURSIVE => Ok((code, KeeperRead::decode(code, input)?)),
        _ => Err(DecodeError::Invalid("opcode")),
    })
}

/// Each with its opcode.
pub fn decode_multi(body: &[u8]) -> Decoded<Vec<(i32, Write<'_>)>> {
    request::decode_multi(body, |code, input| {
        Ok((code, KeeperWrite::decode(code, input)?))
    })
}
