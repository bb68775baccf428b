//! Commands about the server as a whole.

use std::fmt::{self, Write};

use serde_json::{Value, json};

use super::{Status, VERSION, View};
use crate::metrics::Spread;
use crate::mode::Mode;

pub fn srvr(view: &View<'_>, out: &mut String) -> fmt::Result {
    writeln!(out, "Zookeeper version: {VERSION}")?;
    figures(view.status(), out)
}

/// What `srvr` and `stat` end with.
pub fn figures(status: &Status, out: &mut String) -> fmt::Result {
    let traffic = &status.counts.traffic;
    let (min, mean, max) = milliseconds(&traffic.latency_micros);
    writeln!(out, "Latency min/avg/max: {min}/{mean:.4}/{max}")?;
    writeln!(out, "Received: {}", traffic.packets_received)?;
    writeln!(out, "Sent: {}", traffic.packets_sent)?;
    writeln!(out, "Connections: {}", status.clients.connections)?;
    writeln!(out, "Outstanding: {}", status.clients.outstanding)?;
    writeln!(out, "Zxid: {}", status.zxid)?;
    writeln!(
        out,
        "Mode: {}",
        status.sequencer.mode.map_or("", Mode::name)
    )?;
    writeln!(out, "Node count: {}", status.nodes)?;
    if status.sequencer.mode == Some(Mode::Leader) {
        let [last, min, max] = traffic.proposal_bytes.sizes();
        writeln!(out, "Proposal sizes last/min/max: {last}/{min}/{max}")?;
    }
    trouble(status, out)
}

/// A line that ZooKeeper lacks, so it stands only when something is wrong.
pub fn trouble(status: &Status, out: &mut String) -> fmt::Result {
    (status.sequencer.trouble.iter()).try_for_each(|it| writeln!(out, "Trouble: {it}"))
}

/// The least, mean and greatest of latencies, as ZooKeeper rounds them.
pub fn milliseconds(micros: &Spread) -> (u64, f64, u64) {
    let mean = (micros.mean() * 10.0).round() / 1e4;
    (micros.min() / 1000, mean, micros.max / 1000)
}

pub fn srvr_json(view: &View<'_>) -> Value {
    let (status, [data, log]) = (view.status(), view.host.directories());
    let traffic = &status.counts.traffic;
    let sizes = |bytes: &Spread| {
        let [last, min, max] = bytes.sizes();
        json!({ "last_buffer_size": last, "min_buffer_size": min, "max_buffer_size": max })
    };
    let (min, mean, max) = milliseconds(&traffic.latency_micros);
    let mut fields = json!({
        "version": VERSION,
        "read_only": status.sequencer.mode == Some(Mode::ReadOnly),
        "server_stats": {
            "packets_sent": traffic.packets_sent,
            "packets_received": traffic.packets_received,
            "fsync_threshold_exceed_count": status.counts.slow_syncs,
            "client_response_stats": sizes(&traffic.reply_bytes),
            "provider_null": false,
            "server_state": status.sequencer.mode.map(Mode::name),
            "outstanding_requests": status.clients.outstanding,
            "min_latency": min,
            "avg_latency": mean,
            "max_latency": max,
            "data_dir_size": data.bytes,
            "log_dir_size": log.bytes,
            "last_processed_zxid": status.zxid.0,
            "num_alive_client_connections": status.clients.connections,
            "uptime": status.uptime.as_millis() as u64,
            "auth_failed_count": traffic.auth_failures,
        },
        "client_response": sizes(&traffic.reply_bytes),
        "node_count": status.nodes,
    });
    if status.sequencer.mode == Some(Mode::Leader) {
        fields["proposal_stats"] = sizes(&traffic.proposal_bytes);
    }
    fields
}

pub fn srst(_: &View<'_>, out: &mut String) -> fmt::Result {
    writeln!(out, "Server stats reset.")
}

pub fn isro(view: &View<'_>, out: &mut String) -> fmt::Result {
    out.write_str(match view.status().sequencer.mode {
        None => "null",
        Some(Mode::ReadOnly) => "ro",
        Some(_) => "rw",
    })
}

pub fn isro_json(view: &View<'_>) -> Value {
    json!({ "read_only": view.status().sequencer.mode == Some(Mode::ReadOnly) })
}

pub fn trace_mask(view: &View<'_>, out: &mut String) -> fmt::Result {
    write!(out, "{}", view.status().trace_mask)
}

pub fn trace_mask_json(view: &View<'_>) -> Value {
    json!({ "tracemask": view.status().trace_mask })
}

fn environment(view: &View<'_>) -> impl Iterator<Item = (&'static str, String)> + use<> {
    std::iter::once(("zookeeper.version", VERSION.into())).chain(view.host.environment())
}

pub fn envi(view: &View<'_>, out: &mut String) -> fmt::Result {
    writeln!(out, "Environment:")?;
    environment(view).try_for_each(|(key, value)| writeln!(out, "{key}={}", value.escape_debug()))
}

pub fn envi_json(view: &View<'_>) -> Value {
    environment(view).collect()
}

pub fn system_properties(view: &View<'_>) -> Value {
    view.config.monitoring.properties().collect()
}

pub fn initial_configuration(view: &View<'_>) -> Value {
    let settings = view.config.monitoring.settings.iter();
    let lines = settings.map(|(key, value)| format!("{key}={value}\n"));
    json!({ "initial_configuration": lines.collect::<String>() })
}

pub fn dirs(view: &View<'_>, out: &mut String) -> fmt::Result {
    let [data, log] = view.host.directories();
    writeln!(out, "datadir_size: {}", data.bytes)?;
    writeln!(out, "logdir_size: {}", log.bytes)
}

pub fn dirs_json(view: &View<'_>) -> Value {
    let [data, log] = view.host.directories();
    json!({ "datadir_size": data.bytes, "logdir_size": log.bytes })
}

pub fn last_snapshot(view: &View<'_>) -> Value {
    let (zxid, seconds) = match view.host.last_snapshot() {
        Some((zxid, written_ms)) => (zxid.0, written_ms / 1000),
        None => (u64::MAX, -1),
    };
    json!({ "zxid": format!("{zxid:x}"), "timestamp": seconds })
}

pub fn conf_json(view: &View<'_>) -> Value {
    let (config, [data, log]) = (view.config, view.host.directories());
    json!({
        "client_port": view.host.client_port().map_or(-1, i32::from),
        "data_dir": data.path,
        "data_log_dir": log.path,
        "tick_time": config.tick.as_millis() as u64,
        "max_client_cnxns": config.connections_per_address_max.unwrap_or(0),
        "min_session_timeout": config.session_timeout_min.as_millis() as u64,
        "max_session_timeout": config.session_timeout_max.as_millis() as u64,
        "server_id": config.ensemble.as_ref().map_or(0, |ensemble| ensemble.my_id.0),
        "client_port_listen_backlog": config.listen_backlog.map_or(-1, i64::from),
    })
}

pub fn conf(view: &View<'_>, out: &mut String) -> fmt::Result {
    let (config, [data, log], shared) = (view.config, view.host.directories(), conf_json(view));
    let secure = config.security.secure_address.as_ref();
    let lines: [(&str, &dyn fmt::Display); 12] = [
        ("clientPort", &shared["client_port"]),
        (
            "secureClientPort",
            &secure.map_or(-1, |it| i32::from(it.port)),
        ),
        ("dataDir", &data.path.escape_debug()),
        ("dataDirSize", &data.bytes),
        ("dataLogDir", &log.path.escape_debug()),
        ("dataLogSize", &log.bytes),
        ("tickTime", &shared["tick_time"]),
        ("maxClientCnxns", &shared["max_client_cnxns"]),
        ("minSessionTimeout", &shared["min_session_timeout"]),
        ("maxSessionTimeout", &shared["max_session_timeout"]),
        (
            "clientPortListenBacklog",
            &shared["client_port_listen_backlog"],
        ),
        ("serverId", &shared["server_id"]),
    ];
    for (key, value) in lines {
        writeln!(out, "{key}={value}")?;
    }
    let Some(ensemble) = &config.ensemble else {
        return Ok(());
    };
    let membership = &view.status().sequencer.member.membership;
    let ticks = |limit: std::time::Duration| limit.as_millis() / config.tick.as_millis();
    writeln!(out, "initLimit={}", ticks(ensemble.init_limit))?;
    writeln!(out, "syncLimit={}", ticks(ensemble.sync_limit))?;
    writeln!(out, "electionAlg=3")?;
    if let Some(line) = membership.members.get(&ensemble.my_id) {
        writeln!(out, "electionPort={}", line.election.first().port)?;
        writeln!(out, "quorumPort={}", line.quorum.first().port)?;
        writeln!(out, "peerType={}", u8::from(line.observer))?;
    }
    write!(out, "membership: \n{}", membership.text())
}
