// The diagram of an entity's one-hop neighbourhood. CSS lays out the nodes, whatever the script and
// length of their names, and the edges are then drawn in SVG between the measured positions.

import {createSvgElement, h, setChildren} from "./dom.js";
import {formatNumber, formatPercent} from "./format.js";
import {buildRoute, getRelationName, getRelationStyle, pickTriple} from "./graph.js";

const MAX_STORED_NEIGHBOURS = 11;
const MAX_PROPOSED_NEIGHBOURS = 3;
const MIN_PROPOSED_PROBABILITY = 0.3;
const ARROWHEAD_LENGTH = 7;
const ARROWHEAD_HALF_WIDTH = 4;

/** Render the entity of `profile` between two columns of neighbours. Edges are redrawn on resize. */
export function renderNeighbourhood(profile, proposedLinks, signal) {
  const neighbours = [...selectStoredNeighbours(profile), ...selectProposedNeighbours(profile, proposedLinks)];
  neighbours.sort((a, b) => a.isOutgoing - b.isOutgoing);
  const leftCount = Math.floor(neighbours.length / 2);
  const [leftNodes, rightNodes] = [neighbours.slice(0, leftCount), neighbours.slice(leftCount)].map(
    column => column.map((neighbour, index) => renderNode(neighbour, (2 * index + 1) / column.length - 1)));
  const nodes = [...leftNodes, ...rightNodes];
  const edgeLayer = createSvgElement("svg", {"aria-hidden": true});
  const centreNode = h("bdi.node.centre", {title: profile.name}, profile.name);
  const diagram = h(".neighbourhood", edgeLayer, h(".side", leftNodes), centreNode, h(".side", rightNodes));
  const observer = new ResizeObserver(() => setChildren(
    edgeLayer, neighbours.map((neighbour, index) => renderEdge(neighbour, nodes[index], centreNode, diagram))));
  observer.observe(diagram);
  signal.addEventListener("abort", () => observer.disconnect());
  return diagram;
}

/** Select neighbours round-robin over the relations, so that a frequent relation does not displace the rest. */
function selectStoredNeighbours(profile) {
  const groups = removeInverseDuplicates(profile.groups);
  const entries = groups.flatMap(group => group.first.map((_, round) => ({group, round})));
  const selected = entries.sort((a, b) => a.round - b.round).slice(0, MAX_STORED_NEIGHBOURS);
  return groups.flatMap(group => {
    const visible = group.first.slice(0, selected.filter(entry => entry.group === group).length);
    const omittedCount = group.count - visible.length;
    return visible.map(({entity, name}, index) => ({
      name,
      relation: group.relation,
      isOutgoing: group.end === "head",
      href: buildRoute("entity", {name: entity}),
      badge: index === visible.length - 1 && omittedCount > 0 ? `+${formatNumber(omittedCount)}` : null,
    }));
  });
}

/** Keep one direction of each triple that is stored in both, and lower the groups' counts to match. */
function removeInverseDuplicates(groups) {
  const seenKeys = new Set();
  return groups.map(group => {
    const getKey = ({entity}) => JSON.stringify([group.relation, entity]);
    const first = group.first.filter(neighbour => !seenKeys.has(getKey(neighbour)));
    first.forEach(neighbour => seenKeys.add(getKey(neighbour)));
    return {...group, first, count: group.count - group.first.length + first.length};
  });
}

/** Convert the first few sufficiently probable `proposedLinks` of `entity` to neighbours. */
function selectProposedNeighbours({entity}, proposedLinks) {
  const probableLinks = proposedLinks.filter(link => link.probability >= MIN_PROPOSED_PROBABILITY);
  return probableLinks.slice(0, MAX_PROPOSED_NEIGHBOURS).map(link => ({
    name: link.head === entity ? link.tail_name : link.head_name,
    relation: link.relation,
    isOutgoing: link.head === entity,
    href: buildRoute("fact", pickTriple(link)),
    badge: formatPercent(link.probability),
    isProposed: true,
  }));
}

/** Render a neighbour's node. `y` runs from -1 at the top to 1; the inset puts the nodes on an ellipse. */
function renderNode({name, relation, href, badge, isProposed}, y) {
  const style = {...getRelationStyle(relation), "--inset": 1 - Math.sqrt(1 - y ** 2)};
  return h(isProposed ? "a.node.proposed" : "a.node", {href, style, title: `${relation}\n${name}`},
    h("small", h("bdi", getRelationName(relation)), badge && h("b", badge)), h("bdi", name));
}

/** Render a Bézier arrow between `centreNode` and a neighbour's `node`, in the coordinates of `diagram`. */
function renderEdge({relation, isOutgoing, isProposed}, node, centreNode, diagram) {
  const [diagramBox, centreBox, nodeBox] = [diagram, centreNode, node].map(element => element.getBoundingClientRect());
  const isLeft = nodeBox.left < centreBox.left;
  const getAnchor = (box, side) => [box[side] - diagramBox.left, box.top + box.height / 2 - diagramBox.top];
  const anchors = [getAnchor(centreBox, isLeft ? "left" : "right"), getAnchor(nodeBox, isLeft ? "right" : "left")];
  const [[x1, y1], [x2, y2]] = isOutgoing ? anchors : anchors.reverse();
  const middleX = (x1 + x2) / 2;
  const baseX = x2 - ARROWHEAD_LENGTH * Math.sign(x2 - x1);
  const arrowhead = `${x2},${y2} ${baseX},${y2 - ARROWHEAD_HALF_WIDTH} ${baseX},${y2 + ARROWHEAD_HALF_WIDTH}`;
  const group = createSvgElement("g", {class: isProposed ? "proposed" : ""});
  group.style.setProperty("--hue", getRelationStyle(relation)["--hue"]);
  return setChildren(group,
    createSvgElement("path", {d: `M${x1} ${y1}C${middleX} ${y1} ${middleX} ${y2} ${baseX} ${y2}`}),
    createSvgElement("polygon", {points: arrowhead}));
}
