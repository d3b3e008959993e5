//! The report as one HTML page that needs no other file, no network and no script.

use std::fmt::Write;

use anyhow::Result;
use plotters::style::RGBColor;
use tripline::State;

use super::charts::{Chart, INCIDENT, colour_of};
use super::figures::{Report, Run};
use super::tables::{LEGEND, Table};

const STYLE: &str = include_str!("page.css");

pub fn render(report: &Report) -> Result<String> {
    let name = escaped(&report.scenario);
    let description = escaped(&report.description);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>{name}: tripline simulation</title>\n\
         <style>\n{STYLE}</style>\n<main>\n<header><p class=\"note\">tripline simulation: {}</p>\
         <h1>{name}</h1><p>{description}</p></header>\n",
        report.summary()
    );
    for note in &report.notes {
        writeln!(page, "<p class=\"note\">{}</p>", escaped(note))?;
    }
    for warning in &report.warnings {
        writeln!(page, "<p>Warning: {}</p>", escaped(warning))?;
    }
    for table in report.tables() {
        write_table(&mut page, &table)?;
    }
    writeln!(page, "<p class=\"note\">{LEGEND}</p>")?;

    let charts = [Chart::Calls, Chart::Load, Chart::Latency, Chart::Limit].map(|it| (it, it.scale(report)));
    for (index, run) in report.runs.iter().enumerate() {
        let name = escaped(run.name());
        write!(page, "<section id=\"run-{index}\"><div class=\"heading\"><h2>{name}</h2>")?;
        writeln!(page, "{}</div><div class=\"charts\">", run_key(report, run))?;
        let is_adaptive = run.timeline.windows(2).any(|pair| pair[0].limit != pair[1].limit);
        for (chart, scale) in charts.into_iter().filter(|(chart, _)| *chart != Chart::Limit || is_adaptive) {
            let series = chart.series().into_iter().rev();
            let drawn =
                series.filter(|(.., reading)| run.timeline.iter().any(|point| reading(point).is_some()));
            let key: String = drawn.map(|(name, colour, _)| swatch(name, colour)).collect();
            let title = chart.title();
            let svg = chart.draw(report, run, scale)?;
            write!(page, "<figure><figcaption><b>{title}</b><span class=\"key\">{key}</span></figcaption>")?;
            writeln!(
                page,
                "<div role=\"img\" aria-label=\"{title} over time: {name}\">{svg}</div></figure>"
            )?;
        }
        page += "</div></section>\n";
    }
    Ok(page + "</main>\n</html>\n")
}

fn write_table(page: &mut String, Table { title, rows }: &Table) -> Result<()> {
    write!(page, "<div class=\"table\"><table><caption>{title}</caption>\n<tr>")?;
    for heading in &rows[0] {
        write!(page, "<th scope=\"col\">{}</th>", escaped(heading))?;
    }
    for (index, row) in rows[1..].iter().enumerate() {
        write!(page, "\n<tr><th scope=\"row\"><a href=\"#run-{index}\">{}</a></th>", escaped(&row[0]))?;
        for cell in &row[1..] {
            write!(page, "<td>{cell}</td>")?;
        }
    }
    Ok(writeln!(page, "</table></div>")?)
}

/// The key to what all of a run's charts show: the incident, and the states that the breaker was in.
fn run_key(report: &Report, run: &Run) -> String {
    let seen = State::ALL.iter().filter(|state| run.states.iter().any(|change| change.state == **state));
    let label = |state: &State| format!("breaker {}", state.as_str().to_lowercase().replace('_', "-"));
    let states = seen.map(|state| swatch(&label(state), colour_of(*state)));
    let swatches: String = states.chain(report.incident.map(|_| swatch("incident", INCIDENT))).collect();
    format!("<span class=\"key\">{swatches}</span>")
}

fn swatch(name: &str, RGBColor(red, green, blue): RGBColor) -> String {
    format!("<span><i style=\"background:rgb({red},{green},{blue})\"></i>{name}</span>")
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
