"""Batches and loss of the window network."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from training.augmentation.compositing import Compositor
from training.augmentation.degradation import degrade_views
from training.augmentation.geometry import compute_iou, invert_transforms, transform_points
from training.augmentation.occlusion import OccluderRenderer, compute_occlusion, draw_frame_bounds
from training.augmentation.sampling import Sampler, accumulate_weights, get_constant, select_rows
from training.augmentation.views import draw_roll_angles, draw_view_transforms
from training.data.dataset import Dataset
from training.data.faces import Faces
from training.models.networks import LANDMARKS, OCCLUSION, POSE, SCORE, WINDOW_PX, WINDOW_SCALE
from training.tasks.mining import match_windows

MIN_FACE_PX = 11
FACE_PX = WINDOW_PX / WINDOW_SCALE
MINED_PROBABILITY, RANDOM_PROBABILITY, OFFSET_PROBABILITY = 0.27, 0.02, 0.04
"""Windows on mined false positives, anywhere, and beside a face. All others are on a face."""

MEDIAN_PITCH_DEG = -5.0
COMPOSITE_PROBABILITY = 0.14
INVERTED_PROBABILITY = 0.025
OCCLUDER_PROBABILITY = 0.22
ZERO_SCORE_ROLL_DEG, FULL_SCORE_ROLL_DEG = 88.0, 66.0
"""A sideways or inverted face is a negative, so that the tracker can tell which orientation of a frame is upright."""

MIN_PRIORITY, MAX_PRIORITY = 0.02, 0.35
"""A mined negative is drawn in proportion to its recent score. The maximum limits the effect of unlabeled faces."""

POSE_AXIS_WEIGHTS = 0.25, 0.55, 0.2
LOSS_WEIGHTS = {
    "score": 3.5,
    "box": 1.6,
    "landmarks": 8.0,
    "pose": 0.12,
    "occlusion": 2.0,
    "landmark_consistency": 5.0,
    "pose_consistency": 0.004,
}


class WindowBatch(NamedTuple):
    luma: Tensor
    chroma: Tensor
    faces: Faces
    """In window coordinates. Rows 2 i and 2 i + 1 are different views of one face."""
    transforms: Tensor
    target_scores: Tensor
    has_score: Tensor
    priority_index: Tensor


class WindowTask:
    def __init__(self, dataset: Dataset, batch_size: int, negatives: tuple[Tensor, ...]) -> None:
        """`negatives` is the result of `mine_negatives`."""
        self._dataset = dataset
        self._sampler, self._pair_sampler = (Sampler(batch_size // step, dataset.device) for step in (1, 2))
        self._compositor, self._occluders = Compositor(dataset), OccluderRenderer(dataset.device)
        # Large faces have the most accurate labels, and blur derives small faces from them.
        weights = dataset.faces.size.clamp(max=60) ** 1.5 * (dataset.faces.size >= MIN_FACE_PX)
        # Most faces are level. Without oversampling the others, the predicted pitch shrinks toward the mean.
        pitch_deviations = (dataset.faces.pose[:, 1] - MEDIAN_PITCH_DEG).abs() * dataset.faces.has_pose
        weights = weights * (1 + (pitch_deviations / 9).square().clamp(max=4))
        self._face_weights = accumulate_weights(weights * dataset.compute_face_weights())
        self._image_weights = accumulate_weights(dataset.compute_background_weights())
        self._negative_images, self._negative_windows, scores = negatives
        # The last entry receives the updates of windows that are not mined negatives.
        self._priorities = functional.pad(scores, (0, 1))

    def draw_batch(self) -> WindowBatch:
        dataset, sampler = self._dataset, self._sampler
        anchor_index, donor_index, is_pasted, signs, kind = self._draw_pairs()
        anchors = dataset.faces[anchor_index]
        is_mined, is_random = kind < MINED_PROBABILITY, kind > 1 - RANDOM_PROBABILITY
        is_offset = ~is_mined & (kind < MINED_PROBABILITY + OFFSET_PROBABILITY)
        mined_index = sampler.draw_weighted_index(
            accumulate_weights(self._priorities[:-1].clamp(MIN_PRIORITY, MAX_PRIORITY))
        )
        image_index = torch.where(is_mined, self._negative_images[mined_index], anchors.image_index)
        image_index = torch.where(is_random, sampler.draw_weighted_index(self._image_weights), image_index)
        random_centers = sampler.draw_uniform(0, 1, 2) * dataset.images.sizes[image_index]
        random_windows = torch.cat((random_centers, 12 * sampler.draw_uniform(0, 4, 1).exp2()), 1)
        windows = torch.cat((anchors.box[:, :2], anchors.size[:, None]), 1)
        windows = select_rows(
            is_random, random_windows, select_rows(is_mined, self._negative_windows[mined_index], windows)
        )
        spread = torch.where(sampler.draw_mask(0.2, 1), 0.24, sampler.draw_uniform(0.03, 0.12, 1))
        spread = spread.masked_fill(is_offset[:, None], 0.9)
        centers = windows[:, :2] + sampler.draw_normal(1, 2) * spread * windows[:, 2:]
        sizes = windows[:, 2:] * (sampler.draw_normal(1, 1) * (0.07 + 0.5 * spread)).exp()
        nearest, is_positive, is_negative = match_windows(dataset, image_index, torch.cat((centers, sizes), 1))
        is_positive = is_positive & (nearest == anchor_index)

        angles = draw_roll_angles(sampler, 0.18) + anchors.pose[:, 2] * sampler.draw_mask(0.4)
        angles = torch.where(sampler.draw_mask(INVERTED_PROBABILITY), sampler.draw_uniform(70, 290), angles)
        transforms = draw_view_transforms(centers, sizes[:, 0] / FACE_PX, angles, signs, WINDOW_PX)
        views, faces = self._compositor.render_views(
            replace(anchors, image_index=image_index),
            dataset.faces[donor_index],
            is_pasted & ~is_mined & ~is_random,
            transforms,
            WINDOW_PX,
        )
        faces = self._center_negatives(faces.apply_transforms(invert_transforms(transforms)), is_positive)
        views, opacities = self._occluders.draw_occluders(
            views, faces, sampler.draw_mask(OCCLUDER_PROBABILITY) & (sizes[:, 0] > 18)
        )
        bounds = draw_frame_bounds(faces, sampler.draw_mask(0.08), -0.05)
        luma, chroma = degrade_views(views, 0.42 * (sizes[:, 0] - 6).clamp(max=FACE_PX), bounds)

        added = compute_occlusion(faces, opacities, bounds)
        occlusion = torch.stack((faces.occlusion[:, 0].maximum(added), (faces.occlusion[:, 1] + added).clamp(max=1)), 1)
        upright = (ZERO_SCORE_ROLL_DEG - faces.pose[:, 2].abs()) / (ZERO_SCORE_ROLL_DEG - FULL_SCORE_ROLL_DEG)
        target_scores = is_positive * upright.clamp(0, 1) * ((0.92 - occlusion.mean(1)) / 0.25).clamp(0, 1)
        priority_index = mined_index.masked_fill(~(is_mined & is_negative), len(self._priorities) - 1)
        faces = replace(faces, occlusion=occlusion, is_valid=is_positive & (upright > 0.5))
        return WindowBatch(luma, chroma, faces, transforms, target_scores, is_positive | is_negative, priority_index)

    def compute_loss(self, network: nn.Module, batch: WindowBatch) -> dict[str, Tensor]:
        outputs, faces = network(batch.luma, batch.chroma), batch.faces
        weights, sizes = batch.target_scores * faces.is_valid, faces.size[:, None]
        boxes = torch.cat((outputs[:, :2] + outputs[:, 2:4] / 2, outputs[:, 2:4]), 1) * WINDOW_PX
        landmarks = outputs[:, LANDMARKS].unflatten(1, (5, 2)) * WINDOW_PX
        pose_errors = outputs[:, POSE] - faces.pose
        occlusion_logits = outputs[:, OCCLUSION]
        occlusion = occlusion_logits.detach().sigmoid().clamp(faces.occlusion[:, 0], faces.occlusion[:, 1])
        # Two views of a face share its label's error, so their difference measures jitter alone.
        source_landmarks = transform_points(batch.transforms, landmarks)
        source_sizes = sizes * batch.transforms[:, :, 1].norm(dim=1, keepdim=True)
        pair_weights = weights[::2] * weights[1::2]
        terms = {
            "score": (compute_cross_entropy(outputs[:, SCORE], batch.target_scores), batch.has_score),
            "box": (1 - compute_iou(boxes, faces.box) + 2 * ((boxes - faces.box).abs() / sizes).mean(1), weights),
            "landmarks": (
                ((landmarks - faces.landmarks).flatten(1).abs() / sizes).mean(1),
                weights * faces.has_landmarks,
            ),
            "pose": (
                (pose_errors.abs() * get_constant(POSE_AXIS_WEIGHTS, sizes.device)).sum(1),
                weights * faces.has_pose,
            ),
            "occlusion": (compute_cross_entropy(occlusion_logits, occlusion), faces.is_valid),
            "landmark_consistency": (
                ((source_landmarks[::2] - source_landmarks[1::2]).flatten(1).abs() / source_sizes[::2]).mean(1),
                pair_weights,
            ),
            "pose_consistency": ((pose_errors[::2] - pose_errors[1::2]).abs().mean(1), pair_weights),
        }
        priorities = self._priorities[batch.priority_index].lerp(outputs[:, SCORE].detach().sigmoid(), 0.3)
        self._priorities.scatter_(0, batch.priority_index, priorities)
        return {
            name: LOSS_WEIGHTS[name] * (losses * term_weights).sum() / term_weights.sum().clamp(min=1)
            for name, (losses, term_weights) in terms.items()
        }

    def _draw_pairs(self) -> list[Tensor]:
        """Draw what the two views of a pair share: face, donor, is_pasted, mirror sign, and the kind of window."""
        sampler = self._pair_sampler
        host_index, donor_index = self._compositor.draw_pairs(sampler)
        is_pasted = sampler.draw_mask(COMPOSITE_PROBABILITY)
        anchor_index = torch.where(is_pasted, host_index, sampler.draw_weighted_index(self._face_weights))
        columns = anchor_index, donor_index, is_pasted, sampler.draw_sign(), sampler.draw_uniform(0, 1)
        return [column[:, None].expand(-1, 2).flatten() for column in columns]

    @staticmethod
    def _center_negatives(faces: Faces, is_positive: Tensor) -> Faces:
        """Give negatives a placeholder face, so that occluders and frame edges do not reveal the label."""
        annotation = get_constant((WINDOW_PX / 2, WINDOW_PX / 2, 0.8 * FACE_PX, FACE_PX, 0, 0, 0), is_positive.device)
        placeholders = Faces.from_annotations(faces.image_index, annotation.expand(len(is_positive), -1))
        return faces.replace_rows(~is_positive, placeholders)


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
