"""BoxE's distances of all points from each box, without a [box_count, point_count, dim] tensor.

tanh(a + b) is 1 - 2 / (1 + exp(2a) · exp(2b)), so each operand is exponentiated only once. A
*packed box* is an array of shape [5, dim] whose rows are the constants below.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gnnlit.kernels.cpu.jit import (
    FloatArray,
    get_shard_bounds,
    jit_inline,
    jit_parallel,
    jit_serial,
)
from gnnlit.kernels.cpu.scalars import HALF, ONE, TWO, ZERO, f32

_EXP_SHIFT, _CENTRE, _INNER_SCALE, _OUTER_SCALE, _OUTER_INTERCEPT = range(5)
_POINT_CHUNK_SIZE = 32  # these points stay in the L1 cache during the loop over the boxes
_MAX_MAGNITUDE = 20.0  # beyond it, a product of two exponentials would overflow


class _BoxDistances(torch.autograd.Function):
    """BoxE's distance of tanh(shifts[i] + points[j]) from box i, for all i and j."""

    @staticmethod
    def forward(
        ctx: Any, shifts: Tensor, centres: Tensor, widths: Tensor, points: Tensor
    ) -> Tensor:
        """Pack the boxes, and return the distances, of shape [box_count, point_count]."""
        exp_shifts = (2 * shifts.clamp(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)).exp_()
        exp_points = (2 * points.clamp(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)).exp_()
        outer_scales = 1 + widths
        inner_scales = 1 / outer_scales
        intercepts = widths * (outer_scales - inner_scales) / 2
        boxes = torch.stack([exp_shifts, centres, inner_scales, outer_scales, intercepts], dim=1)
        distances = exp_points.new_empty(len(boxes), len(exp_points))
        _write_distance_matrix(boxes, exp_points, distances)
        ctx.save_for_backward(boxes, exp_points, distances)
        return distances

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        """Return the gradients of the shifts, centres, widths and points."""
        boxes, exp_points, distances = ctx.saved_tensors
        grad_boxes = boxes.new_zeros(torch.get_num_threads(), len(boxes), 3, boxes.shape[2])
        grad_points = torch.zeros_like(exp_points)
        _backpropagate_distances(
            boxes, exp_points, distances, grad.contiguous(), grad_boxes, grad_points
        )
        grad_shifts, grad_centres, grad_widths = grad_boxes.sum(0).unbind(1)
        return grad_shifts, grad_centres, grad_widths, grad_points


compute_box_distances = _BoxDistances.apply


@jit_inline
def _compute_coordinate(box: FloatArray, exp_point: FloatArray, j: int) -> np.float32:
    """Compute tanh(shift[j] + point[j]) from exp(2 · shift) in `box` and exp(2 · point)."""
    return ONE - TWO / (ONE + box[_EXP_SHIFT, j] * exp_point[j])


@jit_parallel
def _write_distance_matrix(
    boxes: FloatArray, exp_points: FloatArray, distances: FloatArray
) -> None:
    """Write the BoxE distance of point j from box i to `distances[i, j]`, in chunks of points."""
    for chunk in prange((len(exp_points) + _POINT_CHUNK_SIZE - 1) // _POINT_CHUNK_SIZE):
        for i in range(len(boxes)):
            start = chunk * _POINT_CHUNK_SIZE
            chunk_points = exp_points[start : start + _POINT_CHUNK_SIZE]
            _write_distance_row(boxes[i], chunk_points, distances[i, start:])


@jit_serial
def _write_distance_row(box: FloatArray, exp_points: FloatArray, distances: FloatArray) -> None:
    """Write each point's BoxE distance from one packed `box` to `distances`."""
    for n in range(len(exp_points)):
        exp_point = exp_points[n]
        squared_sum = ZERO
        for j in range(len(exp_point)):
            offset = abs(_compute_coordinate(box, exp_point, j) - box[_CENTRE, j])
            inner_distance = offset * box[_INNER_SCALE, j]
            outer_distance = offset * box[_OUTER_SCALE, j] - box[_OUTER_INTERCEPT, j]
            distance = outer_distance if outer_distance > inner_distance else inner_distance
            squared_sum += distance * distance
        distances[n] = np.sqrt(squared_sum)


@jit_parallel
def _backpropagate_distances(
    boxes: FloatArray,
    exp_points: FloatArray,
    distances: FloatArray,
    grad_distances: FloatArray,
    grad_boxes: FloatArray,
    grad_points: FloatArray,
) -> None:
    """Accumulate the gradients of all box-point distances; each thread takes a shard of points.

    `grad_boxes` has shape [shard_count, box_count, 3, dim], for the shift, centre and width.
    """
    for shard in prange(len(grad_boxes)):
        shard_start, shard_stop = get_shard_bounds(len(exp_points), shard, len(grad_boxes))
        for start in range(shard_start, shard_stop, _POINT_CHUNK_SIZE):
            for i in range(len(boxes)):
                box = boxes[i]
                grad_box = grad_boxes[shard, i]
                for n in range(start, min(start + _POINT_CHUNK_SIZE, shard_stop)):
                    _accumulate_pair_gradients(
                        box,
                        exp_points[n],
                        grad_distances[i, n] / max(distances[i, n], f32(1e-12)),
                        grad_box[0],
                        grad_box[1],
                        grad_box[2],
                        grad_points[n],
                    )


@jit_inline
def _accumulate_pair_gradients(
    box: FloatArray,
    exp_point: FloatArray,
    grad_scale: np.float32,
    grad_shift: FloatArray,
    grad_centre: FloatArray,
    grad_width: FloatArray,
    grad_point: FloatArray,
) -> None:
    """Add the gradients of one point's BoxE distance from one packed `box` to the `grad_` vectors.

    `grad_scale` is the upstream gradient divided by that distance, the L2 norm's chain factor.
    """
    for j in range(len(exp_point)):
        coordinate = _compute_coordinate(box, exp_point, j)
        signed_offset = coordinate - box[_CENTRE, j]
        offset = abs(signed_offset)
        inner_scale = box[_INNER_SCALE, j]
        outer_scale = box[_OUTER_SCALE, j]
        inner_distance = offset * inner_scale
        outer_distance = offset * outer_scale - box[_OUTER_INTERCEPT, j]
        is_outside = outer_distance > inner_distance
        grad_distance = grad_scale * (outer_distance if is_outside else inner_distance)
        grad_offset = grad_distance * (outer_scale if is_outside else inner_scale)
        grad_coordinate = grad_offset if signed_offset > ZERO else -grad_offset
        intercept_derivative = outer_scale - HALF * (ONE + inner_scale * inner_scale)
        grad_tanh_input = grad_coordinate * (ONE - coordinate * coordinate)
        grad_shift[j] += grad_tanh_input
        grad_point[j] += grad_tanh_input
        grad_centre[j] -= grad_coordinate
        grad_width[j] += grad_distance * (
            offset - intercept_derivative if is_outside else -inner_distance * inner_scale
        )
