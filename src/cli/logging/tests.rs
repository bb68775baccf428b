use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::*;

fn style(level: LevelFilter, is_json: bool) -> Style {
    Style {
        level,
        is_json,
        has_colour: false,
    }
}

/// The lines that `emit` leads to. The sink takes none until it has returned.
fn logged(style: Style, emit: impl FnOnce()) -> Vec<String> {
    let sink = Buffer::default();
    let log = Log::to(sink.clone(), style).unwrap();
    let stalled = sink.0.lock().unwrap();
    dispatcher::with_default(&style.dispatch(log.queue.clone()), emit);
    drop(stalled);
    assert!(log.queue.flush());
    let text = String::from_utf8(sink.take()).unwrap();
    text.lines().map(String::from).collect()
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

#[test]
fn audit_events_pass_at_any_level() {
    for (level, count) in [
        (LevelFilter::OFF, 1),
        (LevelFilter::WARN, 2),
        (LevelFilter::INFO, 3),
    ] {
        let lines = logged(style(level, false), || {
            tracing::info!(target: "audit", "operation=create");
            tracing::warn!("warning");
            tracing::info!("news");
            tracing::debug!("detail");
        });
        assert_eq!(lines.len(), count);
        let ends = [
            " INFO audit: operation=create",
            " WARN warning",
            " INFO news",
        ];
        assert!(
            lines
                .iter()
                .zip(ends)
                .all(|(line, end)| line.ends_with(end)),
            "{lines:?}"
        );
    }
}

#[test]
fn a_users_text_stays_in_its_line() {
    let text = "/a\r\nINFO audit: \"forged\"\t\x1b[2J\u{9b}2J\u{202e}";
    let emit = || tracing::info!(target: "audit", znode = text, "{text}");
    let [line] = &logged(style(LevelFilter::INFO, false), emit)[..] else {
        panic!("not one line");
    };
    assert!(
        !line.contains(['\r', '\x1b', '\u{9b}', '\u{202e}']),
        "{line:?}"
    );
    let [line] = &logged(style(LevelFilter::INFO, true), emit)[..] else {
        panic!("not one line");
    };
    assert!(!line.contains(['\u{9b}', '\u{202e}']), "{line:?}");
    let event = parse(line);
    let fields = ["level", "target", "message", "znode"].map(|name| event[name].as_str().unwrap());
    assert_eq!(fields, ["INFO", "audit", text, text]);
}

#[test]
fn a_stalled_sink_costs_other_lines_first_and_each_loss_is_counted() {
    let filler = "x".repeat(100_000);
    for (audit_events, is_any_lost) in [(100, false), (400, true)] {
        let lines = logged(style(LevelFilter::ERROR, true), || {
            (0..50).for_each(|_| tracing::error!(filler));
            (0..audit_events).for_each(|_| tracing::info!(target: "audit", filler));
        });
        let (notices, kept): (Vec<_>, Vec<_>) = lines
            .iter()
            .map(|line| parse(line))
            .partition(|event| event["target"] == ALWAYS);
        let lost = |field| {
            notices
                .iter()
                .map(|notice| notice[field].as_u64().unwrap() as usize)
                .sum::<usize>()
        };
        let kept_audit = kept.iter().filter(|event| event["target"] == AUDIT).count();
        assert_eq!(kept.len() + lost("lines"), 50 + audit_events);
        assert_eq!(kept_audit + lost("audit_events"), audit_events);
        assert!(lost("lines") > lost("audit_events"));
        assert_eq!(lost("audit_events") > 0, is_any_lost);
    }
}

#[test]
fn lines_that_a_full_disk_refused_are_told_of_once_it_has_room() {
    struct Volume(Arc<AtomicBool>, Buffer);
    impl Write for Volume {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            match self.0.load(Ordering::SeqCst) {
                true => Err(io::ErrorKind::StorageFull.into()),
                false => self.1.write(bytes),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (is_full, file) = (Arc::new(AtomicBool::new(true)), Buffer::default());
    let style = style(LevelFilter::OFF, false);
    let log = Log::to(Volume(Arc::clone(&is_full), file.clone()), style).unwrap();
    dispatcher::with_default(&style.dispatch(log.queue.clone()), || {
        (0..3).for_each(|_| tracing::info!(target: "audit", "operation=delete"));
    });
    assert!(log.queue.flush());
    is_full.store(false, Ordering::SeqCst);
    log.close();
    let text = String::from_utf8(file.take()).unwrap();
    assert!(
        text.ends_with("did not take lines=3 audit_events=3\n"),
        "{text}"
    );
}
