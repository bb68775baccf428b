//! A process's log and background roles.

use super::{LogPhase, Process, Task, ToKeeper, ToLog, clock};
use crate::processor::Input;
use crate::sim::ensemble::agenda::Agenda;
use crate::sim::ensemble::inbox::Sender;
use crate::sim::ensemble::plan;
use crate::sim::ensemble::server::Machine;
use crate::sim::ensemble::tally::Path;
use crate::store::StoreError;
use crate::store::keeper::{Part, Report, Request, Rewrite};

impl Process {
    pub(super) fn log(&mut self, machine: &Machine, agenda: &mut Agenda) -> Result<(), StoreError> {
        self.report_durable();
        let (writer, phase) = (&mut self.writer, &mut self.log_phase);
        let mut ask = |request| self.to_keeper.push(Sender::Log, ToKeeper::Request(request));
        for message in self.to_log.take(agenda) {
            match message {
                ToLog::Append(txns) => writer.append(txns),
                ToLog::MarkSnapshot => writer.mark_snapshot(),
                ToLog::Roll => writer.roll(),
                ToLog::Tick => ask(Request::Durable(writer.durable())),
                ToLog::Stop => *phase = LogPhase::Draining,
                ToLog::Rewrite(rewrite) if *phase == LogPhase::Writing => {
                    if let Rewrite::Install(..) = rewrite {
                        agenda.tally.note(Path::Snap);
                    }
                    ask(Request::Durable(writer.durable()));
                    ask(Request::Rewrite(rewrite, writer.suspend()))
                }
                ToLog::Rewrite(_) => {}
                ToLog::Resume(end) => writer.resume(end),
                ToLog::Spare(_) if writer.is_suspended() => {}
                ToLog::Spare(segment) => writer.add_spare(segment),
            }
        }
        if let (LogPhase::Draining, Some(end)) = (&self.log_phase, writer.end()) {
            self.log_phase = LogPhase::Stopped;
            ask(Request::Seal(end));
        }
        while self.log_phase == LogPhase::Writing
            && let Some(write) = self.writer.next_write()
        {
            if write.brings_zeros {
                let zeros = ToKeeper::Request(Request::Zeros(write.segment));
                self.to_keeper.push(Sender::Log, zeros);
            }
            let mut bytes = vec![0; write.len];
            write.fill(&mut bytes);
            let file = plan::layout().segment(write.segment);
            let id = machine.disk.submit(&file, write.offset, bytes)?;
            self.writes.insert(id, write.ticket);
            self.schedule(Task::Written(id), machine.disk_done(agenda), agenda);
        }
        self.report_durable();
        Ok(())
    }

    fn report_durable(&mut self) {
        while let Some(durable) = self.writer.pop_durable() {
            if let Some((segment, follows)) = durable.started {
                let started = ToKeeper::Request(Request::Started { segment, follows });
                self.to_keeper.push(Sender::Log, started);
            }
            self.inputs.push(Sender::Log, Input::Durable(durable));
        }
    }

    /// Finishes the step that the disk was busy with, and starts the next.
    pub(super) fn keep(
        &mut self,
        machine: &mut Machine,
        agenda: &mut Agenda,
    ) -> Result<(), StoreError> {
        let now = clock(self.started_at, agenda);
        if !self.saving.is_empty() {
            let (membership, committed) = self.saving.remove(0);
            machine.save_membership(membership, committed);
            self.inputs.push(Sender::Keeper, Input::Stored);
        } else if let Some(job) = self.job.take() {
            self.keeper.run(job, &machine.disk, now)?;
            for report in self.keeper.take_reports() {
                self.pass_on(report, agenda);
            }
        }
        if self.saving.is_empty() && self.job.is_none() {
            for message in self.to_keeper.take(agenda) {
                match message {
                    ToKeeper::Request(request) => self.keeper.request(request),
                    ToKeeper::SaveMembership(membership, committed) => {
                        self.saving.push((membership, committed))
                    }
                }
            }
            self.job = self.keeper.next_job(now);
        }
        if !self.saving.is_empty() || self.job.is_some() {
            self.schedule(Task::Keeper, machine.disk_done(agenda), agenda);
        }
        Ok(())
    }

    fn pass_on(&mut self, report: Report, agenda: &mut Agenda) {
        let path = match &report {
            Report::SnapshotEnded { bytes: Some(_) } => Some(Path::Snapshot),
            Report::Truncated(None) => Some(Path::TruncRefused),
            Report::Truncated(_) => Some(Path::Trunc),
            Report::Fed(_, Part::Diff(_)) => Some(Path::LogDiff),
            Report::Space { is_full: true } => Some(Path::DiskFull),
            Report::Scrubbed(scrubbed) if scrubbed.needs_cure => Some(Path::Cure),
            _ => None,
        };
        path.into_iter().for_each(|path| agenda.tally.note(path));
        match Input::from_report(report) {
            Ok(input) => self.inputs.push(Sender::Keeper, input),
            Err(Report::Spare(spare)) => self.to_log.push(Sender::Keeper, ToLog::Spare(spare)),
            Err(Report::Resume(end)) => self.to_log.push(Sender::Keeper, ToLog::Resume(end)),
            Err(_) => self.is_sealed = true,
        }
    }
}
