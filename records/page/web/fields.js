// Says what each field and metric means.

/** @type {Record<string, string>} */
const fieldMeanings = {
  mean: "The mean of the finite values.",
  std: "The standard deviation of the finite values. If it falls towards 0, the signal is dying.",
  min: "The lowest finite value.",
  max: "The highest finite value.",
  l2: "The root of the sum of the squares of the finite values.",
  zeros: "How many values are exactly 0.",
  nans: "How many values are NaN.",
  infs: "How many values are infinite.",
  count: "How many values the tensor has.",
  update_ratio:
    "The size of one step's change, over the size of the parameter. Around 0.001 is usual.",
  seconds: "The time of one call, with that of the layers inside it.",
  saved_bytes: "The bytes that one call keeps for backward, with those of the layers inside it.",
};

/** @type {Record<string, string>} */
const metricMeanings = {
  loss: "The loss of each training step, and the mean over each validation pass.",
  accuracy: "The share of examples whose class is predicted rightly.",
  learning_rate: "The rate that the optimizer's step has used.",
  gradient_norm: "The L2 norm of all gradients together, before any clipping.",
  loss_scale:
    "The factor by which mixed precision multiplies the loss. It falls after an overflow.",
  step_seconds: "The time of a batch on the host, without the wait for its data.",
  data_seconds: "The time that the loop has spent between batches, or loading one.",
  watch_overhead:
    "The time of torchtap's own work up to this step, as a share of the run's time. 0.01 is 1%. It is highest at the start.",
};

/**
 * @param {Record<string, string>} meanings
 * @param {string} name
 */
function meaningIn(meanings, name) {
  return Object.hasOwn(meanings, name) ? meanings[name] : "The program records this itself.";
}

/**
 * "weight/std" is the statistic "std" of the tensor "weight". That of the output has no name.
 * @param {string} field
 */
export function partsOf(field) {
  const slash = field.lastIndexOf("/");
  return { tensor: field.slice(0, Math.max(slash, 0)), statistic: field.slice(slash + 1) };
}

/** @param {string} field */
export function meaningOfField(field) {
  return meaningIn(fieldMeanings, partsOf(field).statistic);
}

/** @param {string} name A suffix after a slash names an optimizer or a group. */
export function meaningOfMetric(name) {
  return meaningIn(metricMeanings, name.split("/")[0]);
}

/**
 * What a field is taken of.
 * @param {string} field
 * @param {boolean} backward
 */
export function subjectOf(field, backward) {
  const { tensor, statistic } = partsOf(field);
  if (!tensor && ["seconds", "saved_bytes"].includes(statistic))
    return backward ? "Backward pass" : "Forward pass";
  if (tensor) return backward ? `Gradient of ${tensor}` : `Parameter ${tensor}`;
  return backward ? "Gradient of the output" : "Output";
}
