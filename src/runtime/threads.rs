//! The driver for a machine that denies io_uring: a plain thread for each executor, which waits in
//! `poll`, and one more for the background role, whose steps block.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::error::{Context, ServeError};
use super::files::Files;
use super::files::membership::Keeper;
use super::host::Busy;
use super::host::placement::Placement;
use super::passes::arrivals::Arrivals;
use super::passes::pass::Pass;
use super::passes::router::{Parcel, Route, Router};
use super::passes::{Assignment, Event, Shared};
use crate::node::{BackgroundRole, Message};
use crate::processor::Input;

/// How long a thread with work goes without a look at signals and the admin thread.
const LOOK_GAP: Duration = Duration::from_millis(1);

type Inlet = mpsc::Receiver<Vec<Parcel>>;

/// The ways to every thread. The background role's comes after the executors'.
#[derive(Clone)]
struct Mesh {
    placement: Placement,
    ways: Vec<(mpsc::Sender<Vec<Parcel>>, Arc<Arrivals>)>,
}

impl Mesh {
    fn router(self, own: usize) -> Rc<Router> {
        let arrivals = Arc::clone(&self.ways[own].1);
        let routes = (self.ways.into_iter().enumerate()).map(|(at, (sender, arrivals))| {
            // A closed channel means that the process is on its way out.
            let channel = move |batch| sender.send(batch).or(Ok(()));
            (at != own).then(|| Route::new(Box::new(channel), arrivals))
        });
        Rc::new(Router::new(self.placement, routes.collect(), arrivals))
    }
}

/// Starts every thread, and returns how many.
pub fn spawn_all(mut assignments: Vec<Assignment>, shared: &Shared) -> Result<usize, ServeError> {
    let (mut placement, last) = (shared.placement.clone(), assignments.len());
    let home = std::mem::replace(&mut placement.background, last);
    assignments.push(Assignment {
        busy: Arc::clone(&assignments[home].busy),
        ..Assignment::default()
    });
    assignments[last].background = assignments[home].background.take();
    let (mut ways, mut inlets) = (Vec::new(), Vec::new());
    for _ in &assignments {
        let (sender, inlet) = mpsc::channel();
        ways.push((
            sender,
            Arc::new(Arrivals::new().context("make an eventfd")?),
        ));
        inlets.push(inlet);
    }
    let (mesh, mut count) = (Mesh { placement, ways }, 0);
    for (index, (mut roles, inlet)) in assignments.into_iter().zip(inlets).enumerate() {
        let Some(&name) = mesh.placement.roles_of(index).first() else {
            continue;
        };
        let (shared, mesh) = (shared.clone(), mesh.clone());
        let body = move || {
            let router = mesh.router(index);
            let executor = if index == last { home } else { index };
            shared.placement.pin(executor);
            shared.tell(Event::Ended(match roles.background.take() {
                Some(role) => run_background(role, &router, &inlet, &roles.busy, &shared),
                None => run_passes(index, roles, router, &inlet, &shared),
            }));
        };
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(body).context("start a thread")?;
        count += 1;
    }
    Ok(count)
}

fn run_passes(
    index: usize,
    mut roles: Assignment,
    router: Rc<Router>,
    inlet: &Inlet,
    shared: &Shared,
) -> Result<(), ServeError> {
    let (clock, spin) = (shared.clock, shared.spin_policy(index, &roles));
    let (mut pass, inputs) = Pass::new(&mut roles, Rc::clone(&router), clock, spin)?;
    shared.tell(Event::Running);
    let (mut now, mut look_at) = (clock.elapsed(), Duration::ZERO);
    let mut tick_at = now + shared.tick;
    loop {
        inlet.try_iter().for_each(|batch| router.receive(batch));
        let ticked = now >= tick_at;
        if ticked {
            tick_at = now + shared.tick;
        }
        let outcome = pass.run(ticked)?;
        now = outcome.ended;
        if outcome.goes_on && now < look_at {
            continue;
        }
        let until = if outcome.goes_on { now } else { tick_at };
        let others = [
            roles.stop.as_ref().map(AsFd::as_fd),
            inputs.as_ref().map(AsFd::as_fd),
        ];
        let (_, [is_stopping, has_inputs]) = pass.wait(others, until.saturating_sub(now))?;
        let mut arrived = Vec::new();
        if let Some(inputs) = inputs.as_ref().filter(|_| has_inputs) {
            arrived = inputs.take_all();
        }
        // It stays readable.
        arrived.extend(roles.stop.take_if(|_| is_stopping).map(|_| Input::Stop));
        (arrived.into_iter()).for_each(|input| router.send(Message::Processor(input)));
        now = clock.elapsed();
        look_at = now + LOOK_GAP;
    }
}

/// Returns once the log is sealed.
fn run_background(
    (mut role, keeper): (BackgroundRole, Keeper),
    router: &Router,
    inlet: &Inlet,
    busy: &Busy,
    shared: &Shared,
) -> Result<(), ServeError> {
    shared.tell(Event::Running);
    let (clock, mut messages) = (shared.clock, Vec::new());
    loop {
        role.flush(&mut |message| router.send(message));
        router.flush();
        if role.is_sealed() {
            return Ok(());
        }
        inlet.try_iter().for_each(|batch| router.receive(batch));
        router.background_inbox().take_into(&mut messages);
        let has_handled = !messages.is_empty();
        messages.drain(..).for_each(|message| role.handle(message));
        let Some(step) = role.next_step(clock.now()) else {
            if !has_handled {
                (router.arrivals().wait([], shared.tick)).context("wait for work")?;
            }
            continue;
        };
        let started = Instant::now();
        let save = |it: &_, committed| keeper.save(it, committed);
        role.run(step, &Files, save, clock.now())?;
        let took = started.elapsed();
        busy.add(took);
        if let Some(pause) = role.pause_after(step, took, clock.now()) {
            std::thread::sleep(pause);
        }
    }
}
