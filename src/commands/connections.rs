//! Commands that list client connections.

use std::fmt::{self, Write};
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{ConnectionFacts, VERSION, View, server};
use crate::id::SessionId;
use crate::text::defused;
use crate::wire::codes::op;

pub fn crst(_: &View<'_>, out: &mut String) -> fmt::Result {
    writeln!(out, "Connection stats reset.")
}

pub fn cons(view: &View<'_>, out: &mut String) -> fmt::Result {
    lines(view, true, out)
}

/// A JSON object on each line, for each connection that has a session.
pub fn whos(view: &View<'_>, out: &mut String) -> fmt::Result {
    let all = view.facts.listing.connections.iter();
    all.filter(|it| it.session != SessionId::NONE)
        .try_for_each(|it| {
            let (session, address) = (it.session.to_string(), address(it.peer));
            let record =
                json!({"session": session, "address": address, "identities": it.identities});
            writeln!(out, "{}", defused(&record.to_string()))
        })
}

pub fn stat(view: &View<'_>, out: &mut String) -> fmt::Result {
    writeln!(out, "Zookeeper version: {VERSION}\nClients:")?;
    lines(view, false, out)?;
    server::figures(view.status(), out)
}

pub fn cons_json(view: &View<'_>) -> Value {
    with_lists(json!({}), view, true)
}

pub fn stat_json(view: &View<'_>) -> Value {
    with_lists(server::srvr_json(view), view, false)
}

/// As Java prints it.
pub fn address(peer: SocketAddr) -> String {
    match peer.ip().to_canonical() {
        ip if ip.is_ipv4() => format!("{ip}:{}", peer.port()),
        ip => format!("[{}]:{}", crate::acl::java_text(ip), peer.port()),
    }
}

fn lines(view: &View<'_>, is_long: bool, out: &mut String) -> fmt::Result {
    for it in &view.facts.listing.connections {
        let (peer, ops, activity) = (address(it.peer), u8::from(it.is_reading), &it.activity);
        write!(out, " /{peer}[{ops}](queued={}", it.outstanding)?;
        write!(
            out,
            ",recved={},sent={}",
            activity.packets_received, activity.packets_sent
        )?;
        if is_long && it.session != SessionId::NONE {
            let (operation, zxid, replied_at) = last_reply(it);
            write!(out, ",sid={},lop={operation}", it.session)?;
            write!(out, ",est={},to={}", it.opened_ms, it.timeout.as_millis())?;
            if let Some(cxid) = activity.last_cxid {
                write!(out, ",lcxid={cxid:#x}")?;
            }
            let [last, min, mean, max] = latencies(it);
            write!(out, ",lzxid={zxid:#x},lresp={replied_at},llat={last}")?;
            write!(out, ",minlat={min},avglat={mean},maxlat={max}")?;
        }
        writeln!(out, ")")?;
    }
    writeln!(out)
}

fn with_lists(mut fields: Value, view: &View<'_>, is_long: bool) -> Value {
    for (key, is_secure) in [("connections", false), ("secure_connections", true)] {
        let all = view.facts.listing.connections.iter();
        let these = all.filter(|it| it.is_secure == is_secure);
        fields[key] = these.map(|it| entry(it, is_long)).collect();
    }
    fields
}

fn entry(it: &ConnectionFacts, is_long: bool) -> Value {
    let mut fields = json!({
        "remote_socket_address": address(it.peer),
        "interest_ops": u8::from(it.is_reading),
        "outstanding_requests": it.outstanding,
        "packets_received": it.activity.packets_received,
        "packets_sent": it.activity.packets_sent,
    });
    if is_long {
        let ((operation, zxid, replied_at), [last, min, mean, max]) =
            (last_reply(it), latencies(it));
        fields["session_id"] = (it.session.0 as i64).into();
        fields["last_operation"] = operation.into();
        fields["established"] = it.opened_ms.into();
        fields["session_timeout"] = (it.timeout.as_millis() as u64).into();
        fields["last_cxid"] = it.activity.last_cxid.unwrap_or(-1).into();
        fields["last_zxid"] = zxid.into();
        fields["last_response_time"] = replied_at.into();
        fields["last_latency"] = last.into();
        fields["min_latency"] = min.into();
        fields["avg_latency"] = mean.into();
        fields["max_latency"] = max.into();
    }
    fields
}

fn latencies(it: &ConnectionFacts) -> [u64; 4] {
    let micros = &it.activity.latency_micros;
    [micros.last, micros.min(), micros.mean() as u64, micros.max].map(|it| it / 1000)
}

/// Its operation, its zxid, and its time in ms on the server's own clock.
fn last_reply(it: &ConnectionFacts) -> (&'static str, i64, u64) {
    let Some(last) = it.activity.last else {
        return ("NA", -1, 0);
    };
    let operation = match last.op {
        op::PING => "PING",
        op::CREATE_SESSION => "SESS",
        op::MULTI => "MULT",
        op::MULTI_READ => "MLTR",
        op::CREATE
        | op::CREATE2
        | op::CREATE_CONTAINER
        | op::CREATE_TTL
        | op::CREATE_IF_NOT_EXISTS => "CREA",
        op::DELETE | op::TRY_REMOVE | op::REMOVE_RECURSIVE => "DELE",
        op::SET_DATA => "SETD",
        op::RECONFIG => "RECO",
        op::SET_ACL => "SETA",
        op::CLOSE_SESSION => "CLOS",
        op::SYNC => "SYNC",
        op::EXISTS => "EXIS",
        op::GET_DATA => "GETD",
        op::SET_WATCHES => "SETW",
        op::SET_WATCHES2 => "STW2",
        op::ADD_WATCH => "ADDW",
        op::GET_ACL => "GETA",
        op::GET_CHILDREN
        | op::GET_CHILDREN2
        | op::FILTERED_LIST
        | op::LIST_WITH_STATS_AND_DATA
        | op::LIST_RECURSIVE => "GETC",
        op::GET_ALL_CHILDREN_NUMBER => "GETACN",
        op::CHECK_WATCHES => "CHKW",
        op::REMOVE_WATCHES => "REMW",
        op::WHO_AM_I => "HOMI",
        op::GET_EPHEMERALS => "GETE",
        _ => "NA",
    };
    (operation, last.zxid.0 as i64, last.at.as_millis() as u64)
}
