const tripline = require("tripline");
const { runScenario } = require("../common/scenario.cjs");

runScenario(tripline, process.env.UPSTREAM).then((result) => console.log(JSON.stringify(result)));
