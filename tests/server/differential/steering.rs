//! Keeps the run away from ZooKeeper's crashes, and from answers that depend on its timing.

use super::values::{QUOTA_ROOT, QUOTA_TREE};
use crate::support::{Blob, Create, Request, flag, op};

/// Cuts a burst into flights; each is answered in full before the next is sent.
pub fn flights(burst: &[Request]) -> Vec<&[Request]> {
    let mut flights = Vec::new();
    let mut start = 0;
    for (index, request) in burst.iter().enumerate() {
        let flight = &burst[start..index];
        if flight.iter().any(|earlier| must_wait(request, earlier)) {
            flights.push(flight);
            start = index;
        }
    }
    flights.push(&burst[start..]);
    flights
}

fn must_wait(request: &Request, earlier: &Request) -> bool {
    overtakes(request)
        || needs_new_acl(request, earlier)
        || (moves_quota(request) && moves_quota(earlier))
        || misleads_prepare(earlier)
}

/// Rewrites a request that would harm ZooKeeper into its nearest harmless relative.
pub fn defuse(request: &mut Request) {
    match request {
        // createTTL with another mode and a negative ttl passes prepare, then throws while it
        // is applied, which stops the server.
        Request::Create(create) if create.op == op::CREATE_TTL && create.flags < flag::TTL => {
            create.ttl_ms = create.ttl_ms.max(0);
        }
        // ZooKeeper throws on a null token, and closes the connection without a reply.
        Request::Sasl { token } if *token == Blob::NULL => *token = "".into(),
        Request::Multi { requests, .. } => {
            // Later ops would see an ephemeral that is never made.
            if let Some(index) = requests.iter().position(is_false_ephemeral) {
                requests.truncate(index + 1);
            }
            // A null id throws in the middle of prepare, and the earlier ops are not rolled
            // back: they haunt later requests until the error is applied.
            for request in requests {
                if let Request::Create(Create { acl: Some(acl), .. }) = request {
                    for entry in acl.iter_mut().filter(|entry| entry.id == Blob::NULL) {
                        entry.id = "".into();
                    }
                }
            }
        }
        _ => {}
    }
}

/// ZooKeeper answers these ahead of earlier requests, and filters those requests' events with
/// the new identity. ringkeeper keeps request order.
fn overtakes(request: &Request) -> bool {
    matches!(request.op(), op::AUTH | op::SASL)
}

/// Prepare checks writes against a node's old ACL until the setACL is applied. This also covers
/// the root, which is tracked in flight both as "/" and, when it is a parent, as "".
fn needs_new_acl(request: &Request, earlier: &Request) -> bool {
    matches!(earlier, Request::SetAcl { path, .. } if writes_under(request, path.bytes()))
}

/// Quotas are checked against applied state, so the verdict depends on what is still in flight.
fn moves_quota(request: &Request) -> bool {
    writes_under(request, QUOTA_ROOT.as_bytes()) || writes_under(request, QUOTA_TREE.as_bytes())
}

/// While these are in flight, prepare sees a tree that differs from the applied result.
fn misleads_prepare(request: &Request) -> bool {
    // Rolling back a sequential create forgets an in-flight delete of the same name.
    let may_forget = request.op() == op::MULTI && parts(request).iter().any(is_sequential);
    may_forget || parts(request).iter().any(is_false_ephemeral)
}

/// createContainer with an ephemeral mode is prepared as an ephemeral and applied as a container.
fn is_false_ephemeral(request: &Request) -> bool {
    matches!(
        request,
        Request::Create(Create {
            op: op::CREATE_CONTAINER,
            flags: flag::EPHEMERAL | flag::EPHEMERAL_SEQUENTIAL,
            ..
        })
    )
}

fn is_sequential(request: &Request) -> bool {
    matches!(
        request,
        Request::Create(Create {
            flags: flag::SEQUENTIAL | flag::EPHEMERAL_SEQUENTIAL | flag::TTL_SEQUENTIAL,
            ..
        })
    )
}

/// Whether random requests may write here. Data that does not parse in a quota node, or a quota
/// on the root, throws while a txn is applied; so those nodes get only `Generator::quota`'s writes.
pub fn is_free_for_all(path: &str) -> bool {
    !path.starts_with(QUOTA_TREE)
}

fn writes_under(request: &Request, prefix: &[u8]) -> bool {
    parts(request).iter().any(|part| match part {
        Request::Create(Create { path, .. })
        | Request::Delete { path, .. }
        | Request::SetData { path, .. }
        | Request::SetAcl { path, .. }
        | Request::Check { path, .. } => path.bytes().starts_with(prefix),
        _ => false,
    })
}

fn parts(request: &Request) -> &[Request] {
    match request {
        Request::Multi { requests, .. } => requests,
        _ => std::slice::from_ref(request),
    }
}

/// Strings that the server sends back. ZooKeeper writes an astral character as two surrogates
/// of three bytes each; ringkeeper keeps it UTF-8.
pub fn is_safe_to_echo(text: &Blob) -> bool {
    text.text().chars().all(|character| character <= '\u{ffff}')
}
