/** @file The Work view: reviews, handoffs and claims. */

import { Card } from "../../components/containers.js";
import { QueryResult } from "../../components/placeholders.js";
import { useQuery } from "../../hooks/use-query.js";
import { html } from "../../html.js";
import { useState } from "../../vendor/hooks.js";
import { ClaimList } from "./claims.js";
import { HandoffList } from "./handoffs.js";
import { ReviewList, ReviewPanel } from "./reviews.js";

/** The reviews, handoffs and claims of one project. */
export function WorkView({ projectId }) {
  const [selectedReviewId, setSelectedReviewId] = useState(null);
  const overviewQuery = useQuery("board", {}, projectId);
  const claimsQuery = useQuery("claims", {}, projectId);

  function renderReviews({ reviews }) {
    return html`<${ReviewList} reviews=${reviews} selectedId=${selectedReviewId} onSelect=${setSelectedReviewId} />`;
  }

  function renderHandoffs({ handoffs, stopped }) {
    return html`<${HandoffList} handoffs=${handoffs} stoppedChats=${stopped} />`;
  }

  function renderClaims({ claims }) {
    return html`<${ClaimList} claims=${claims} projectId=${projectId} />`;
  }

  return html`
    <div class="page">
      <${Card} title="Reviews"><${QueryResult} query=${overviewQuery} render=${renderReviews} /><//>
      <${Card} title="Handoffs"><${QueryResult} query=${overviewQuery} render=${renderHandoffs} /><//>
      <${Card} title="Claims"><${QueryResult} query=${claimsQuery} render=${renderClaims} /><//>
    </div>
    ${selectedReviewId && html`
      <${ReviewPanel}
        key=${selectedReviewId}
        reviewId=${selectedReviewId}
        projectId=${projectId}
        onClose=${() => setSelectedReviewId(null)}
      />
    `}
  `;
}
