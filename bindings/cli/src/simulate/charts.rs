//! A run's timelines as SVG. All runs share their scales, so that they can be compared by eye.

use anyhow::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use tripline::State;

use super::figures::{Point, Report, Run};
use super::tables::{grouped, span};

/// Plotters rounds to whole pixels, so a chart is drawn at thrice the size at which it is shown.
const ZOOM: u32 = 3;
const SIZE: (u32, u32) = (400 * ZOOM, 210 * ZOOM);

pub const SUCCEEDED: RGBColor = RGBColor(0x5b, 0xa8, 0x9a);
pub const REFUSED: RGBColor = RGBColor(0xf2, 0xc1, 0x5c);
pub const FAILED: RGBColor = RGBColor(0xcf, 0x4a, 0x3c);
pub const STRONG: RGBColor = RGBColor(0x27, 0x5d, 0xad);
pub const SOFT: RGBColor = RGBColor(0x9d, 0xb9, 0xe0);
pub const INK: RGBColor = RGBColor(0x4b, 0x55, 0x63);
pub const INCIDENT: RGBColor = RGBColor(0xee, 0xef, 0xf3);
const GRID: RGBColor = RGBColor(0xdd, 0xe0, 0xe6);

#[derive(Clone, Copy, PartialEq)]
pub enum Chart {
    Calls,
    Load,
    Latency,
    Limit,
}

type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Reading = fn(&Point) -> Option<f64>;

pub fn colour_of(state: State) -> RGBColor {
    match state {
        State::Closed => RGBColor(0xc4, 0xcb, 0xd4),
        State::Open | State::ForcedOpen => RGBColor(0x4a, 0x2a, 0x7a),
        State::HalfOpen => RGBColor(0xe8, 0x79, 0xc8),
        State::Disabled | State::MetricsOnly => GRID,
    }
}

fn calls(point: &Point) -> Option<f64> {
    Some(point.succeeded + point.refused + point.failed)
}

impl Chart {
    pub fn title(self) -> &'static str {
        match self {
            Self::Calls => "Calls per second",
            Self::Load => "Load on the upstream",
            Self::Latency => "Latency of successes",
            Self::Limit => "Bulkhead limit",
        }
    }

    /// Its series, from back to front; those of the calls are stacked. Latencies are powers of ten, since they span several.
    pub fn series(self) -> Vec<(&'static str, RGBColor, Reading)> {
        match self {
            Self::Calls => vec![
                ("failed", FAILED, calls),
                ("refused", REFUSED, |point| Some(point.succeeded + point.refused)),
                ("succeeded", SUCCEEDED, |point| Some(point.succeeded)),
            ],
            Self::Load => vec![
                ("calls", SOFT, calls),
                ("capacity", INK, |point| point.capacity),
                ("attempts", STRONG, |point| Some(point.attempts)),
            ],
            Self::Latency => vec![
                ("p50", SOFT, |point| Some(libm::log10(point.latency_ms?.p50.max(0.1)))),
                ("p99", STRONG, |point| Some(libm::log10(point.latency_ms?.p99.max(0.1)))),
            ],
            Self::Limit => vec![("limit", STRONG, |point| point.limit.map(f64::from))],
        }
    }

    /// The range of the values in all runs. A capacity far above the load is left out of the picture.
    pub fn scale(self, report: &Report) -> (f64, f64) {
        let points = || report.runs.iter().flat_map(|run| &run.timeline);
        let series = self.series().into_iter().filter(|(name, ..)| *name != "capacity");
        let values = series.flat_map(|(_, _, reading)| points().filter_map(reading));
        let (low, high) = values.fold((f64::MAX, 0.0_f64), |(low, high), it| (low.min(it), high.max(it)));
        if self == Self::Latency {
            return (low.min(high).floor(), high.floor() + 1.0);
        }
        let is_shown = |capacity: &f64| self == Self::Load && *capacity < 2.0 * high;
        let high = points().filter_map(|point| point.capacity).filter(is_shown).fold(high, f64::max);
        (0.0, if high > 0.0 { high * 1.08 } else { 1.0 })
    }

    pub fn draw(self, report: &Report, run: &Run, (low, high): (f64, f64)) -> Result<String> {
        let (unit, unit_ms) = match report.duration_ms {
            ..600e3 => ("s", 1e3),
            ..36_000e3 => ("m", 60e3),
            _ => ("h", 3_600e3),
        };
        let end = report.duration_ms / unit_ms;
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
            let mut plot = ChartBuilder::on(&area)
                .margin_top(20 * ZOOM)
                .margin_right(16 * ZOOM)
                .x_label_area_size(22 * ZOOM)
                .y_label_area_size(48 * ZOOM)
                .build_cartesian_2d(0.0..end, low..high)?;
            if let Some(incident) = report.incident {
                let corners = [(incident.start_ms / unit_ms, low), (incident.end_ms / unit_ms, high)];
                plot.draw_series([Rectangle::new(corners, INCIDENT.filled())])?;
            }
            let is_latency = self == Self::Latency;
            plot.configure_mesh()
                .disable_x_mesh()
                .max_light_lines(0)
                .bold_line_style(GRID.stroke_width(ZOOM))
                .axis_style(TRANSPARENT)
                .set_all_tick_mark_size(3 * ZOOM)
                .label_style(("sans-serif", 14 * ZOOM).into_font().color(&INK))
                .x_labels(7)
                .y_labels(if is_latency { (high - low) as usize + 1 } else { 6 })
                .x_label_formatter(&|time| format!("{}{unit}", rounded(*time)))
                .y_label_formatter(&|value| {
                    if is_latency { span(libm::exp10(*value)) } else { rounded(*value) }
                })
                .draw()?;
            self.draw_series(&mut plot, run, unit_ms)?;

            // The breaker's states form a strip above the plot.
            let x_of = |at_ms: f64| plot.backend_coord(&(at_ms / unit_ms, high)).0;
            let ends = run.states.iter().skip(1).map(|next| next.at_ms).chain([report.duration_ms]);
            let mut stays: Vec<_> = run.states.iter().zip(ends).collect();
            // A half-open breaker decides in a moment, so that state is drawn last, and wide enough to see.
            stays.sort_by_key(|(change, _)| change.state == State::HalfOpen);
            for (change, end_ms) in stays {
                let left = x_of(change.at_ms);
                let zoom = ZOOM as i32;
                let corners = [(left, 3 * zoom), (x_of(end_ms).max(left + 2 * zoom), 12 * zoom)];
                area.draw(&Rectangle::new(corners, colour_of(change.state).filled()))?;
            }
            area.present()?;
        }
        Ok(svg)
    }

    fn draw_series(self, plot: &mut Plot<'_, '_>, run: &Run, unit_ms: f64) -> Result<()> {
        let end = plot.x_range().end;
        let high = plot.y_range().end;
        let ends = run.timeline.iter().skip(1).map(|next| next.at_ms / unit_ms).chain([end]);
        let steps: Vec<_> = run.timeline.iter().zip(ends).collect();
        // Each value stands in the middle of its step, and a line reaches both ends of its stretch of steps.
        let line = |stretch: &[(&Point, f64)], reading: Reading| -> Vec<(f64, f64)> {
            let (Some((first, _)), Some((last, stop))) = (stretch.first(), stretch.last()) else {
                return Vec::new();
            };
            let start = |point: &Point| point.at_ms / unit_ms;
            let value = |point| reading(point).unwrap_or_default();
            let middles = stretch.iter().map(|(point, end)| ((start(point) + end) / 2.0, value(point)));
            [(start(first), value(first))].into_iter().chain(middles).chain([(*stop, value(last))]).collect()
        };
        let series = self.series();
        for (index, &(_, colour, reading)) in series.iter().enumerate() {
            if self == Self::Calls {
                let below: Reading = series.get(index + 1).map_or(|_| None, |(.., next)| *next);
                let band = line(&steps, reading).into_iter().chain(line(&steps, below).into_iter().rev());
                plot.draw_series([Polygon::new(band.collect::<Vec<_>>(), colour.filled())])?;
                continue;
            }
            for stretch in steps.split(|(point, _)| reading(point).is_none_or(|value| value > high)) {
                plot.draw_series(LineSeries::new(line(stretch, reading), colour.stroke_width(ZOOM + 1)))?;
            }
        }
        Ok(())
    }
}

fn rounded(value: f64) -> String {
    if value >= 1e3 { grouped(value as u64) } else { ((value * 1e3).round() / 1e3).to_string() }
}
