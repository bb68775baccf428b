//! Draws a run's throughput and latency over time.

use std::fs::File;
use std::io::{self, Write};

use plotters::coord::Shift;
use plotters::prelude::*;

use super::args::Args;
use super::timeline::Interval;

const SIZE: (u32, u32) = (900, 560);
/// Told apart by colour-blind readers too.
const COLOURS: [RGBColor; 3] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(119, 119, 119),
];
const FONT: (&str, u32) = ("sans-serif", 15);

type Panel<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

pub fn write(args: &Args, intervals: &[Interval], mut file: File) -> io::Result<()> {
    let mut svg = String::new();
    draw(
        args,
        intervals,
        &SVGBackend::with_string(&mut svg, SIZE).into_drawing_area(),
    )
    .map_err(io::Error::other)?;
    file.write_all(svg.as_bytes())
}

fn draw(args: &Args, intervals: &[Interval], page: &Panel<'_>) -> Drawn {
    page.fill(&WHITE)?;
    let title = format!("{} on {}", args.workload.name(), args.server.join(","));
    let (upper, lower) = page
        .titled(&title, ("sans-serif", 20))?
        .split_vertically(SIZE.1 / 2 - 30);
    let end = intervals
        .last()
        .map_or(1.0, |last| last.start + last.seconds);
    draw_throughput(&upper, intervals, end, args.workload.unit())?;
    draw_latency(&lower, intervals, end)?;
    page.present()
}

fn frame<'a, 'b>(panel: &'a Panel<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(panel);
    builder
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(90);
    builder
}

/// A level line across each interval.
fn steps<'a>(
    intervals: &'a [Interval],
    value: impl Fn(&Interval) -> f64 + 'a,
) -> impl Iterator<Item = (f64, f64)> + 'a {
    intervals
        .iter()
        .flat_map(move |it| [it.start, it.start + it.seconds].map(|time| (time, value(it))))
}

fn draw_throughput(panel: &Panel<'_>, intervals: &[Interval], end: f64, unit: &str) -> Drawn {
    let top = intervals.iter().map(|it| it.per_second).fold(1.0, f64::max);
    let mut chart = frame(panel).build_cartesian_2d(0.0..end, 0.0..top * 1.05)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .y_labels(6)
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .y_desc(format!("{unit} a second"))
        .draw()?;
    let rates = steps(intervals, |it| it.per_second);
    chart
        .draw_series(LineSeries::new(rates, COLOURS[0].stroke_width(2)))
        .map(drop)
}

fn draw_latency(panel: &Panel<'_>, intervals: &[Interval], end: f64) -> Drawn {
    // An interval with no reply has no latency, and breaks the lines.
    let stretches = || intervals.split(|it| it.max_us == 0.0);
    let top = intervals.iter().map(|it| it.max_us).fold(10.0, f64::max);
    let bottom = stretches()
        .flatten()
        .map(|it| it.p50_us)
        .fold(top, f64::min)
        .max(1.0);
    let mut chart =
        frame(panel).build_cartesian_2d(0.0..end, (bottom / 2.0..top * 2.0).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .y_label_formatter(&|micros| format!("{micros:.0}"))
        .y_desc("latency, µs")
        .x_desc("seconds")
        .draw()?;
    for (at, (name, colour)) in ["p50", "p99", "max"].into_iter().zip(COLOURS).enumerate() {
        let style = colour.stroke_width(2);
        for stretch in stretches() {
            let micros = steps(stretch, |it| [it.p50_us, it.p99_us, it.max_us][at]);
            chart.draw_series(LineSeries::new(micros, style))?;
        }
        let key = chart.draw_series(LineSeries::new([(0.0, top); 0], style))?;
        key.label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperRight)
        .label_font(FONT);
    legend.background_style(WHITE.mix(0.8)).draw()
}
