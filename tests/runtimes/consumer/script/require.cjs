const tripline = require("tripline");
const { runScenario } = require("../shared/scenario.cjs");

runScenario(tripline, process.env.UPSTREAM).then((result) => console.log(JSON.stringify(result)));
